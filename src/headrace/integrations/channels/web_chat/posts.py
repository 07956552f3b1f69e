"""Reads the message that a visitor posts, as JSON or as a form with files."""

import re
from typing import Any, NamedTuple

from headrace.common import limits, multipart
from headrace.common.bodies import parse_body
from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.engine.incoming import as_attachments
from headrace.integrations.channels.inbox import button_data
from headrace.script.templates import as_identifier
from headrace.web.request import Request

MOST_CHARACTERS = 20_000
MOST_FILES = 10
_LONGEST_NAME = 255


class Post(NamedTuple):
    id: str
    text: str = ""
    files: tuple[Attachment, ...] = ()
    pressed: str | None = None


def read_post(request: Request) -> Post:
    body = parse_body(request.body, request.headers.get("content-type", ""))
    if not isinstance(body, dict):
        raise _bad('The body must be an object, such as {"id": "a1", "text": "Hello"}.')
    id = as_identifier(body.get("id"), "id")
    match body.get("choice"):
        case None:
            text, files = _text(body.get("text")), _files(body.get("files"))
        case {"message": str(message), "index": int(index)}:
            return Post(id, pressed=button_data(message, index))
        case _:
            raise _bad('"choice" must be {"message": ID, "index": NUMBER}.')
    if not (text or files):
        raise _bad('The message is empty. Give it "text", "files" or a "choice".')
    return Post(id, text, files)


def _text(given: Any) -> str:
    if not isinstance(given, str | None):
        raise _bad('"text" must be a string.')
    text = (given or "").replace("\r\n", "\n").strip()  # A form turns each line break into both.
    if len(text) > MOST_CHARACTERS:
        raise HeadraceError("too_large", f"A message holds at most {MOST_CHARACTERS:,} characters.")
    return text


def _files(given: Any) -> tuple[Attachment, ...]:
    if not given:
        return ()
    listed = given if isinstance(given, list) else [given]
    if len(listed) > MOST_FILES:
        raise HeadraceError("too_large", f"A message holds at most {MOST_FILES} files.")
    # A visitor must not make the server or a model's provider fetch an address.
    if not all(multipart.is_file(each) and "url" not in each for each in listed):
        raise _bad('Each of "files" must be an upload, or {data, mediaType, filename} with base64 data.')
    files = tuple(as_attachments(listed))
    for file in files:
        if len(file["data"]) > limits.FILE_BYTES:
            raise HeadraceError("too_large", f"A file holds at most {limits.FILE_BYTES // limits.MIB} MiB.")
        if not re.fullmatch(r"[\w.+-]{1,127}/[\w.+-]{1,127}(;[ -~]{0,127})?", file["mediaType"], re.ASCII):
            raise _bad(f'"{file["mediaType"]:.60}" is not a media type, such as image/png.')
        if len(file.get("filename") or "") > _LONGEST_NAME:
            raise _bad(f"A file's name holds at most {_LONGEST_NAME} characters.")
    return files


def _bad(message: str) -> HeadraceError:
    return HeadraceError("bad_request", message)
