"""Converts a message's attachments to content that a provider accepts, or raises an error that says why not."""

import json
import mimetypes
from collections.abc import Callable
from urllib.parse import urlsplit

from pydantic_ai.messages import BinaryContent, DocumentUrl, FileUrl, ImageUrl, UserContent

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.llm.lengths import is_text

AcceptsFile = Callable[[BinaryContent | FileUrl], bool]
"""Whether the provider accepts this file, or downloads this link itself."""


def to_content(attachment: Attachment, accepts: AcceptsFile) -> UserContent:
    if is_text(attachment):  # Every model reads text, though few providers take it as a file.
        return f"The text of {_label(attachment)}:\n{_decode(attachment)}"
    file = _file(attachment)
    if accepts(file):
        return file
    # pydantic-ai would download it from this machine, bypassing the address policy.
    if isinstance(file, FileUrl):
        raise HeadraceError(
            "model_request",
            f"The provider cannot fetch this {file.media_type} attachment from its URL. "
            'Attach the file itself, as "data" with its "mediaType".',
        )
    raise HeadraceError(
        "bad_request",
        f"The model cannot read {_label(attachment)}. Send it in another format. "
        'If the model does not need it, set "sendAttachments: false" on the node.',
    )


def to_content_or_note(attachment: Attachment, accepts: AcceptsFile) -> UserContent:
    """Like `to_content`, but an unreadable file becomes a note to the model, so that later turns do not fail."""
    try:
        return to_content(attachment, accepts)
    except HeadraceError:
        return f"(You cannot read {_label(attachment)}.)"


def _label(attachment: Attachment) -> str:
    name = f' "{attachment["filename"]:.200}"' if "filename" in attachment else ""
    media_type = f" ({attachment['mediaType']:.100})" if "mediaType" in attachment else ""
    return f"the attached file{name}{media_type}"


def _decode(attachment: Attachment) -> str:
    charset = attachment["mediaType"].lower().partition("charset=")[2].partition(";")[0].strip('" ')
    try:
        return attachment["data"].decode(charset or json.detect_encoding(attachment["data"])).lstrip("\ufeff")
    except (UnicodeError, LookupError):
        message = f"The text of {_label(attachment)} is not {charset or 'UTF-8':.40}. Save it as UTF-8."
        raise HeadraceError("bad_request", message) from None


def _file(attachment: Attachment) -> BinaryContent | ImageUrl | DocumentUrl:
    url, media_type = (
        attachment.get("url", ""),
        attachment.get("mediaType", "").partition(";")[0].strip().lower(),
    )
    if "data" in attachment and media_type:
        return BinaryContent(attachment["data"], media_type=media_type)
    try:
        if url.startswith("data:"):
            return BinaryContent.from_data_uri(url)
        address = urlsplit(url)
    except ValueError:
        raise HeadraceError("model_request", 'The "url" of an attachment is malformed.') from None
    if address.scheme not in ("http", "https"):
        raise HeadraceError(
            "model_request", 'An attachment needs an http or https "url", or "data" with its "mediaType".'
        )
    # Links to images often have no extension, and providers find an image's real type themselves.
    media_type = media_type or mimetypes.guess_type(address.path)[0] or "image/jpeg"
    return (ImageUrl if media_type.startswith("image/") else DocumentUrl)(url, media_type=media_type)
