"""Turns what callers and handlers send into conversation messages."""

import base64
import mimetypes
import re
from collections.abc import Mapping, Sequence
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment, Message
from headrace.common.values import to_text

_CONTAINERS = (dict, list)
_VAGUE_TYPES = ("application/octet-stream", "", "application/vnd.ms-excel")
"""Media types that clients send when they do not know the real one. Windows sends the last for a CSV file."""
_SIGNATURES = {
    "image/png": rb"\x89PNG",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "application/pdf": rb"%PDF-",
}


def as_message(given: Any) -> Message:
    if not isinstance(given, Mapping):
        return {"role": "user", "content": to_text(given)}
    if given.get("role", "user") not in ("user", "assistant", "system"):
        raise HeadraceError("handler_error", "A message's role must be user, assistant or system.")
    message: Message = {"role": given.get("role", "user"), "content": to_text(given.get("content", ""))}
    if given.get("attachments"):
        message["attachments"] = as_attachments(given["attachments"])
    return message


def has_message(body: Any) -> bool:
    return isinstance(body, str) or (type(body) is dict and "message" in body)


def messages_in(body: Any) -> list[Message]:
    if isinstance(body, str):
        return [as_message(body)] if body else []
    text = body.get("message") if type(body) is dict else None
    attachments = attachments_in(body)
    if text is None and not attachments:
        return []
    content = "" if text is None or _uploads(text) else text
    return [as_message({"content": content, "attachments": attachments})]


def attachments_in(body: Any) -> list[Attachment]:
    """The links and files under `attachments`, the files in any other field, or a body that is itself a file."""
    if type(body) is not dict or ("mediaType" in body and _is_file(body)):
        return _as_raw_file(body) if type(body) is bytes else _uploads(body)
    found = []
    if "attachments" in body:
        found = as_attachments(list(filter(_is_attachment, _listed(body["attachments"]))))
    for name, value in body.items():  # Every run's input comes here, so plain values must pass quickly.
        if type(value) in _CONTAINERS and name != "attachments":
            found += _uploads(value)
    return found


def without_attachments(body: Any) -> Any:
    """All of a body that `attachments_in` does not take."""
    if type(body) is not dict or _is_file(body):
        return None if attachments_in(body) else body
    rest = {name: value for name, value in body.items() if name != "attachments" and not _uploads(value)}
    others = other_attachments(body)
    return rest | {"attachments": others} if others else rest


def other_attachments(body: Any) -> list[Any]:
    """The items under `attachments` that are not files. Many services use that name, so they are no error."""
    given = body.get("attachments") if isinstance(body, dict) else None
    return [each for each in _listed(given) if each and not _is_attachment(each)]


def as_attachments(given: Any) -> list[Attachment]:
    return [_as_attachment(each) for each in _listed(given) if not _is_empty_file_input(each)]


def _listed(given: Any) -> Sequence[Any]:
    return given if isinstance(given, list | tuple) else [given]


def _is_file(value: Any) -> bool:
    return type(value) is dict and "mediaType" in value and isinstance(value.get("data"), bytes | str)


def _is_attachment(value: Any) -> bool:
    match value:
        case str(url) | {"url": str(url)} if url.startswith(("data:", "http://", "https://")):
            return True
    return isinstance(value, Mapping) and "data" in value


def _is_empty_file_input(value: Any) -> bool:
    """What a browser sends for a file input in which nothing was chosen."""
    return _is_file(value) and not value["data"] and not value.get("filename")


def _uploads(value: Any) -> list[Attachment]:
    """A file, or a list that starts with one."""
    first = value[0] if type(value) is list and value else value
    if type(first) is not dict or "mediaType" not in first:
        return []
    try:
        return as_attachments(list(filter(_is_file, _listed(value))))
    except HeadraceError:  # The fields only happen to have the same names as a file's.
        return []


def _as_raw_file(body: bytes) -> list[Attachment]:
    return [_as_attachment({"data": body, "mediaType": ""})] if body else []


def _as_attachment(given: Any) -> Attachment:
    match given:
        case str(url) | {"url": str(url)} if url.startswith("data:"):
            heading, _, data = url.partition(",")
            return _as_attachment({"data": data, "mediaType": heading[5:].partition(";")[0]})
        case {"url": str(url), "mediaType": str(media_type)} if url.startswith(("http://", "https://")):
            return {"url": url, "mediaType": media_type}
        case str(url) | {"url": str(url)} if url.startswith(("http://", "https://")):
            return {"url": url}
        case {"data": bytes(content), "mediaType": str(media_type)}:
            name = to_text(given.get("filename") or "")
            if media_type in _VAGUE_TYPES:
                media_type = _type_by_content(content) or mimetypes.guess_type(name)[0] or media_type
            file: Attachment = {"data": content, "mediaType": media_type or _VAGUE_TYPES[0]}
            return {**file, "filename": name} if name else file
        case {"data": str(text), "mediaType": str()}:
            try:
                content = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise HeadraceError("bad_request", "An attachment's data is not valid base64.") from None
            return _as_attachment({**given, "data": content})
        case {"data": _}:
            raise HeadraceError(
                "bad_request", 'An attachment with "data" needs a "mediaType", such as image/png.'
            )
    raise HeadraceError("bad_value", "An attachment is a URL, a data: URL, or {data, mediaType}.")


def _type_by_content(content: bytes) -> str | None:
    return next((media_type for media_type, start in _SIGNATURES.items() if re.match(start, content)), None)
