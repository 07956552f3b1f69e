"""Converts attachments to content that a model accepts. Any other file becomes a note that says so."""

import json
import mimetypes
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from pydantic_ai.messages import BinaryContent, DocumentUrl, FileUrl, ImageUrl, UserContent

from headrace.common.messages import Attachment, Message
from headrace.llm.lengths import is_text
from headrace.llm.providers.recent import Recent

AcceptsFile = Callable[[BinaryContent | FileUrl], bool]
"""Whether the provider accepts this file, or downloads this link itself."""
_TRIED_ALONE = 3


class _Unsendable(Exception):
    pass


@dataclass
class FileConverter:
    """Converts the files of one request, and keeps a list of what it sent and what it left out."""

    accepts: AcceptsFile
    refused: Recent[bool] = field(default_factory=Recent)
    """The files that the provider has refused lately."""
    model_id: str = ""
    withheld: Collection[int] = ()
    """The files to leave out this time, to find out whether the provider refused the request for them."""
    sent: dict[int, bool] = field(default_factory=dict)
    """Whether each file that was sent is a link."""
    left_out: list[str] = field(default_factory=list)

    def convert(self, attachment: Attachment, message: Message) -> UserContent:
        try:
            if is_text(attachment):  # Every model reads text, though few providers take it as a file.
                return f"The text of {_label(attachment)}:\n{_decode(attachment)}"
            return self._checked(attachment, message)
        except _Unsendable as reason:
            self.left_out.append(f"The model was not sent {_label(attachment)}: {reason}.")
            return f"(You cannot read {_label(attachment)}: {reason}. Tell the user so.)"

    def suspects(self) -> Iterator[list[int]]:
        """What to withhold after a refusal: single files, the latest and the links first, and at last all files."""
        latest, *earlier = reversed(self.sent)
        files = [latest, *sorted(earlier, key=lambda key: not self.sent[key])]
        yield from ([key] for key in files[:_TRIED_ALONE])
        if earlier:
            yield files

    def _checked(self, attachment: Attachment, message: Message) -> BinaryContent | ImageUrl | DocumentUrl:
        file = _file(attachment)
        if not self.accepts(file):
            # pydantic-ai would download a link from this machine, bypassing the address policy.
            is_link = isinstance(file, FileUrl)
            raise _Unsendable(
                "the provider does not fetch such links" if is_link else "its format is not supported"
            )
        key = hash((self.model_id, message["content"], attachment.get("url"), attachment.get("data")))
        if key in self.withheld or self.refused.get(key):
            raise _Unsendable("the provider refused it")
        self.sent[key] = isinstance(file, FileUrl)
        return file


def _label(attachment: Attachment) -> str:
    name = f' "{attachment["filename"]:.200}"' if "filename" in attachment else ""
    media_type = f" ({attachment['mediaType']:.100})" if "mediaType" in attachment else ""
    return f"the attached file{name}{media_type}"


def _decode(attachment: Attachment) -> str:
    charset = attachment["mediaType"].lower().partition("charset=")[2].partition(";")[0].strip('" ')
    try:
        return attachment["data"].decode(charset or json.detect_encoding(attachment["data"])).lstrip("\ufeff")
    except (UnicodeError, LookupError):
        raise _Unsendable(f"its text is not {charset or 'UTF-8':.40}") from None


def _file(attachment: Attachment) -> BinaryContent | ImageUrl | DocumentUrl:
    url, media_type = (
        attachment.get("url", ""),
        attachment.get("mediaType", "").partition(";")[0].strip().lower(),
    )
    if "data" in attachment and media_type:
        return BinaryContent(attachment["data"], media_type=media_type.replace("image/jpg", "image/jpeg"))
    try:
        if url.startswith("data:"):
            return BinaryContent.from_data_uri(url)
        address = urlsplit(url)
    except ValueError:
        raise _Unsendable("its URL is malformed") from None
    if address.scheme not in ("http", "https"):
        raise _Unsendable('it has neither an http or https "url", nor "data" with a "mediaType"')
    # Links to images often have no extension, and providers find an image's real type themselves.
    media_type = media_type or mimetypes.guess_type(address.path)[0] or "image/jpeg"
    return (ImageUrl if media_type.startswith("image/") else DocumentUrl)(url, media_type=media_type)
