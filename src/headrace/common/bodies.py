"""The bodies of HTTP requests and responses, to values and back."""

import html
from collections.abc import Callable, Iterable, Iterator
from email.message import Message
from functools import lru_cache
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, quote_plus, urlencode

from headrace.common import multipart
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, to_json, to_text

WITHOUT_BODY = (204, 304)
"""Responses with these statuses have no body."""
_MAX_FIELDS = 10_000
_MAX_ESCAPES = 1_000_000
"""Python takes about 250 bytes of memory to decode each `%41`."""
_JSON_LINES = ("ndjson", "jsonl", "jsonlines", "json-lines")

Format = Literal["json", "lines", "form", "multipart", "markup", "text", "other"]


class ContentType(NamedTuple):
    format: Format
    charset: str | None
    has_boundary: bool


@lru_cache(maxsize=256)
def read_content_type(content_type: str) -> ContentType:
    header = Message()
    header["content-type"] = content_type
    media_type = content_type.partition(";")[0].strip().lower()
    return ContentType(_format_of(media_type), header.get_content_charset(), bool(header.get_boundary()))


def _format_of(media_type: str) -> Format:
    if media_type.endswith(_JSON_LINES):
        return "lines"
    if "json" in media_type:
        return "json"
    if media_type == "application/x-www-form-urlencoded":
        return "form"
    if media_type == multipart.MEDIA_TYPE:
        return "multipart"
    if media_type.endswith(("html", "xml")):
        return "markup"
    return "text" if media_type.startswith("text/") or "/" not in media_type else "other"


def escape_for(content_type: str) -> Callable[[str], str]:
    """Return the function that escapes text for insertion into a body of this content type."""
    format = read_content_type(content_type).format
    if format in ("json", "lines"):
        return lambda text: to_json(text).decode()[1:-1]
    return html.escape if format == "markup" else quote_plus if format == "form" else str


def parse_body(raw: bytes, content_type: str) -> Any:
    """Parse a body by its content type. A JSON object or list is parsed as JSON whatever the type says."""
    if not raw:
        return None
    try:
        value = from_json(raw)
        if isinstance(value, (dict, list)) or _is_meant_as_value(value, raw, content_type):
            return value
    except ValueError:
        pass
    format, charset, _ = read_content_type(content_type)
    if format == "multipart":
        return _by_name(multipart.read(raw, content_type, _MAX_FIELDS))
    if format == "other" and not charset:
        return raw
    try:
        text = raw.decode(charset or "utf-8").removeprefix("\ufeff")
    except (UnicodeError, LookupError):
        if format == "json" or charset or raw.lstrip().startswith(b"{"):
            raise _bad_request(
                f"The body is not {charset or 'UTF-8'} text. Name its charset in Content-Type."
            ) from None
        return raw
    if format == "json" or text.lstrip().startswith(("{", "[")):
        try:
            return from_json(text)
        except ValueError as error:
            # curl sends the form type by default, so a "form" that starts like JSON was meant as JSON.
            if format in ("json", "form"):
                raise _bad_request(f"The body is not valid JSON ({error}).") from None
    # A form has no bare white space, but a file that holds one ends in a line break.
    return parse_query(text.strip(), charset or "utf-8") if format == "form" and "=" in text else text


def _is_meant_as_value(value: Any, raw: bytes, content_type: str) -> bool:
    """Whether a body such as `42` is JSON.

    With no content type, or curl's default one, it counts as JSON only if parsing loses no digit.
    """
    format = read_content_type(content_type).format
    return format == "json" or ((format == "form" or not content_type) and to_json(value) == raw.strip())


def write_body(value: Any, content_type: str | None) -> tuple[bytes, str]:
    """The bytes to send, and their type."""
    if content_type is None:
        if isinstance(value, str):
            return value.encode(), "text/plain; charset=utf-8"
        if isinstance(value, bytes):
            return value, "application/octet-stream"
        return to_json(value), "application/json"
    format, charset, has_boundary = read_content_type(content_type)
    if format == "multipart" and isinstance(value, dict):
        return multipart.write(form_fields(value))
    if format == "multipart" and not has_boundary:
        raise HeadraceError(
            "bad_value", "A multipart body must be names with their values, such as {file: ...}."
        )
    if format not in ("json", "form") and multipart.is_file(value):
        value = value["data"]
    if isinstance(value, bytes):
        return value, content_type
    if not charset and format != "json" and content_type.lower().startswith("text/"):
        content_type += "; charset=utf-8"
    try:
        return _encode(value, format, charset or "utf-8"), content_type
    except (UnicodeError, LookupError) as error:
        raise HeadraceError("bad_value", f"The body cannot be written as {charset}: {error}.") from None


def _encode(value: Any, format: Format, charset: str) -> bytes:
    if format == "json":
        written = value.encode() if _is_json_already(value) else to_json(value)
        return written if charset == "utf-8" else written.decode().encode(charset)
    if format == "lines" and isinstance(value, list | dict):
        return b"".join(to_json(each) + b"\n" for each in (value if isinstance(value, list) else [value]))
    if format == "form" and isinstance(value, dict):
        pairs = [
            (name, each if isinstance(each, bytes) else to_text(each)) for name, each in form_fields(value)
        ]
        return urlencode(pairs, encoding=charset).encode()
    return to_text(value).encode(charset)


def _is_json_already(value: Any) -> bool:
    """Text that a script has serialised, and perhaps signed, must not be serialised again."""
    try:
        return isinstance(value, str) and isinstance(from_json(value), dict | list)
    except (ValueError, HeadraceError):
        return False


def form_fields(form: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield the fields of a form. A list gives one field for each item, and null is left out."""
    for name, value in form.items():
        yield from (
            (name, each) for each in (value if isinstance(value, list) else [value]) if each is not None
        )


def parse_query(query: str, charset: str = "utf-8") -> dict[str, Any]:
    if query.count("%") > _MAX_ESCAPES:
        message = f"The form has more than {_MAX_ESCAPES:,} escaped bytes. Send it as multipart or JSON."
        raise HeadraceError("too_large", message)
    try:
        return _by_name(
            parse_qsl(query, keep_blank_values=True, encoding=charset, max_num_fields=_MAX_FIELDS)
        )
    except ValueError:
        raise HeadraceError("too_large", f"There are more than {_MAX_FIELDS:,} fields.") from None


def _by_name(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Group fields by name. A name that is repeated gives a list."""
    values: dict[str, list[Any]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def _bad_request(message: str) -> HeadraceError:
    return HeadraceError("bad_request", message)
