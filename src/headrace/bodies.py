"""The bodies of HTTP requests and responses, to values and back."""

import io
from collections.abc import Iterable
from email.message import Message
from typing import Any
from urllib.parse import parse_qsl, urlencode

from headrace.errors import HeadraceError
from headrace.values import from_json, to_json, to_text

WITHOUT_BODY = (204, 304)
"""The statuses whose answers have none."""
_MOST_FIELDS = 10_000


def parse_body(raw: bytes, content_type: str) -> Any:
    """JSON whenever it parses as JSON, whatever its type says. Otherwise a form, text or bytes."""
    if not raw:
        return None
    try:
        return from_json(raw)
    except ValueError:
        pass
    header = Message()
    header["content-type"] = content_type
    media_type, charset = header.get_content_type(), header.get_content_charset()
    if media_type == "multipart/form-data":
        return _multipart(raw, content_type)
    is_form = media_type == "application/x-www-form-urlencoded"
    is_text = (
        is_form or bool(charset) or media_type.startswith("text/") or media_type.endswith(("json", "xml"))
    )
    try:
        text = raw.decode(charset or "utf-8").removeprefix("\ufeff") if is_text else None
    except (UnicodeError, LookupError):
        if media_type.endswith("json") or charset or raw.lstrip().startswith(b"{"):
            raise _bad(
                f"The body is not {charset or 'UTF-8'} text. Name its charset in Content-Type."
            ) from None
        text = None
    if text is None:
        return raw
    # Under curl's default type, what starts like JSON was meant as JSON.
    is_meant_as_json = media_type.endswith("json") or (is_form and text.lstrip().startswith(("{", "[")))
    try:
        return from_json(text)
    except ValueError as error:
        if is_meant_as_json:
            raise _bad(f"The body is not valid JSON ({error}).") from None
    return parse_query(text, charset or "utf-8") if is_form and "=" in text else text


def write_body(value: Any, content_type: str | None) -> tuple[bytes, str]:
    """The bytes to send, and their type."""
    if isinstance(value, bytes):
        return value, content_type or "application/octet-stream"
    if content_type is None:
        return (
            (value.encode(), "text/plain; charset=utf-8")
            if isinstance(value, str)
            else (to_json(value), "application/json")
        )
    if "json" in content_type.lower():
        return to_json(value), content_type
    if "urlencoded" in content_type.lower() and isinstance(value, dict):
        fields = {name: each if isinstance(each, list) else to_text(each) for name, each in value.items()}
        return urlencode(fields, doseq=True).encode(), content_type
    needs_charset = content_type.lower().startswith("text/") and "charset" not in content_type.lower()
    return to_text(value).encode(), content_type + "; charset=utf-8" * needs_charset


def parse_query(query: str, charset: str = "utf-8") -> dict[str, Any]:
    try:
        return _by_name(
            parse_qsl(query, keep_blank_values=True, encoding=charset, max_num_fields=_MOST_FIELDS)
        )
    except ValueError:
        raise HeadraceError("too_large", f"There are more than {_MOST_FIELDS} fields.") from None


def _by_name(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A name that is repeated gives a list."""
    values: dict[str, list[Any]] = {}
    for name, value in fields:
        values.setdefault(name, []).append(value)
    return {name: each[0] if len(each) == 1 else each for name, each in values.items()}


def _multipart(raw: bytes, content_type: str) -> dict[str, Any]:
    from python_multipart import create_form_parser

    fields: list[tuple[str, Any]] = []

    def text(data: bytes | None) -> str:
        return (data or b"").decode(errors="replace")

    def on_field(field: Any) -> None:
        fields.append((text(field.field_name), text(field.value)))

    def on_file(file: Any) -> None:
        content: io.BytesIO = file.file_object
        details = {
            "filename": text(file.file_name),
            "mediaType": file.content_type or "application/octet-stream",
        }
        fields.append((text(file.field_name), {**details, "data": content.getvalue()}))

    try:
        headers = {"Content-Type": content_type.encode()}
        parser = create_form_parser(headers, on_field, on_file, config={"MAX_MEMORY_FILE_SIZE": len(raw)})
        parser.write(raw)
        parser.finalize()
    except ValueError as error:
        raise _bad(f"The multipart body is malformed ({error}).") from None
    if not raw.rstrip().endswith(b"--"):
        raise _bad("The multipart body is cut short.")
    return _by_name(fields)


def _bad(message: str) -> HeadraceError:
    return HeadraceError("bad_request", message)
