"""Turns what callers and handlers send into conversation messages."""

import base64
from collections.abc import Mapping
from typing import Any

from headrace.errors import HeadraceError
from headrace.messages import Attachment, Message
from headrace.values import to_text


def as_message(given: Any) -> Message:
    if not isinstance(given, Mapping):
        return {"role": "user", "content": to_text(given)}
    if given.get("role", "user") not in ("user", "assistant", "system"):
        raise HeadraceError("handler_error", "A message's role must be user, assistant or system.")
    message: Message = {"role": given.get("role", "user"), "content": to_text(given.get("content", ""))}
    if given.get("attachments"):
        message["attachments"] = as_attachments(given["attachments"])
    return message


def messages_in(body: Any) -> list[Message]:
    if isinstance(body, str):
        return [as_message(body)] if body else []
    if isinstance(body, dict) and (body.get("message") is not None or body.get("attachments")):
        content = "" if body.get("message") is None else body["message"]
        return [as_message({"content": content, "attachments": attachments_in(body)})]
    return []


def attachments_in(body: Any) -> list[Attachment]:
    """Many services post a field of this name that holds something else, which is no reason to fail."""
    try:
        return as_attachments((isinstance(body, dict) and body.get("attachments")) or [])
    except HeadraceError as error:
        if error.code == "bad_request":
            raise
        return []


def as_attachments(given: Any) -> list[Attachment]:
    return [_as_attachment(each) for each in (given if isinstance(given, list | tuple) else [given])]


def _as_attachment(given: Any) -> Attachment:
    match given:
        case str(url) | {"url": str(url)} if url.startswith("data:"):
            heading, _, data = url.partition(",")
            return _as_attachment({"data": data, "mediaType": heading[5:].partition(";")[0]})
        case str(url) | {"url": str(url)} if url.startswith(("http://", "https://")):
            return {"url": url}
        case {"data": bytes(content), "mediaType": str(media_type)}:
            return {"data": content, "mediaType": media_type}
        case {"data": str(text), "mediaType": str(media_type)}:
            try:
                return {
                    "data": base64.b64decode("".join(text.split()), validate=True),
                    "mediaType": media_type,
                }
            except ValueError:
                raise HeadraceError("bad_request", "An attachment's data is not valid base64.") from None
        case {"data": _}:
            raise HeadraceError(
                "bad_request", 'An attachment with "data" needs a "mediaType", such as image/png.'
            )
    raise HeadraceError("bad_value", "An attachment is a URL, a data: URL, or {data, mediaType}.")
