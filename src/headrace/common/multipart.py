"""`multipart/form-data`, to fields and back. A file is `{filename, mediaType, data}` in both directions."""

import hashlib
import io
import mimetypes
from collections.abc import Iterable
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import to_text

MEDIA_TYPE = "multipart/form-data"
_ANY_BYTES = "application/octet-stream"
_AS_BROWSERS_ESCAPE = str.maketrans({'"': "%22", "\r": "%0D", "\n": "%0A"})


def is_file(value: Any) -> bool:
    if not isinstance(value, dict):
        return False
    data = value.get("data")
    return isinstance(data, bytes) or (
        isinstance(data, str) and bool(value.keys() & {"filename", "mediaType"})
    )


def read(raw: bytes, content_type: str, max_fields: int) -> list[tuple[str, Any]]:
    from python_multipart import create_form_parser
    from python_multipart.multipart import parse_options_header

    boundary = parse_options_header(content_type.encode())[1].get(b"boundary")
    if boundary and raw.count(b"\n--" + boundary) > max_fields:
        raise HeadraceError("too_large", f"There are more than {max_fields:,} fields.")
    fields: list[tuple[str, Any]] = []

    def text(data: bytes | None) -> str:
        return (data or b"").decode(errors="replace")

    def on_field(field: Any) -> None:
        fields.append((text(field.field_name), text(field.value)))

    def on_file(file: Any) -> None:
        content: io.BytesIO = file.file_object
        details = {"filename": text(file.file_name), "mediaType": file.content_type or _ANY_BYTES}
        fields.append((text(file.field_name), {**details, "data": content.getvalue()}))

    try:
        headers = {"Content-Type": content_type.encode()}
        parser = create_form_parser(headers, on_field, on_file, config={"MAX_MEMORY_FILE_SIZE": len(raw)})
        parser.write(raw)
        parser.finalize()
    except ValueError as error:
        raise HeadraceError("bad_request", f"The multipart body is malformed ({error}).") from None
    if not raw.rstrip().endswith(b"--"):
        raise HeadraceError("bad_request", "The multipart body is cut short.")
    return fields


def write(fields: Iterable[tuple[str, Any]]) -> tuple[bytes, str]:
    """The body, and its type with the boundary."""
    parts = [_part(name, value) for name, value in fields]
    # The boundary is a hash of the parts, so no part can contain it. A retry also sends the same bytes, as
    # its idempotency key promises.
    boundary = hashlib.sha256(b"".join(parts)).hexdigest()[:40].encode()
    body = b"".join(b"--%b\r\n%b\r\n" % (boundary, part) for part in parts) + b"--%b--\r\n" % boundary
    return body, f"{MEDIA_TYPE}; boundary={boundary.decode()}"


def _part(name: str, value: Any) -> bytes:
    head = f'Content-Disposition: form-data; name="{name.translate(_AS_BROWSERS_ESCAPE)}"'
    value = {"data": value} if isinstance(value, bytes) else value
    if is_file(value):
        filename = to_text(value.get("filename", value.get("name", name)))
        media_type = to_text(value.get("mediaType") or mimetypes.guess_type(filename)[0] or _ANY_BYTES)
        if not media_type.isprintable():
            raise HeadraceError(
                "bad_value", f'The mediaType of the file in "{name}" holds a control character.'
            )
        head += f'; filename="{filename.translate(_AS_BROWSERS_ESCAPE)}"\r\nContent-Type: {media_type}'
        value = value["data"]
    elif isinstance(value, dict | list):
        head += "\r\nContent-Type: application/json"
    return f"{head}\r\n\r\n".encode() + (value if isinstance(value, bytes) else to_text(value).encode())
