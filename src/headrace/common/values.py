"""The values that flows pass around: JSON plus bytes, with whole numbers of any size."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import ormsgpack

from headrace.common import limits
from headrace.common.errors import HeadraceError

MAX_JSON_VALUES = 1_000_000
"""Three bytes of JSON can take seventy once parsed, so a limit on bytes alone does not bound memory."""
_BYTES_PER_VALUE = 100
_SLICE_BYTES = 64 * 1024
_BIG_INTEGER = 1
_SEQUENCES = (list, tuple)
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_PACKING = ormsgpack.OPT_PASSTHROUGH_BIG_INT | ormsgpack.OPT_REPLACE_SURROGATES

to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode
_validate_json = msgspec.json.Decoder(msgspec.Raw).decode


def from_json(text: bytes | str, any_size: bool = False) -> Any:
    """Parse JSON that came from outside. Raises ValueError if it is not JSON.

    `any_size` lifts the limit on the number of values, for JSON that Headrace has made itself.
    """
    data = text.encode() if isinstance(text, str) else text.removeprefix(b"\xef\xbb\xbf")
    size = len(data)
    decode = _from_json if size < 2 * MAX_JSON_VALUES or any_size else _from_large_json
    try:
        value = decode(data)
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        if rb"\u" not in data:
            raise
        # JavaScript clients send half an emoji when they cut text short, and JSON's grammar allows it.
        value = decode(_SURROGATES.sub(lambda escape: escape[1] or b"\\ufffd", data))
    if size > 2 * limits.NESTING:
        _check_nesting(data)
    return value


def parsed_size(data: bytes) -> int:
    """Roughly the memory that `data` takes once it is parsed, found without parsing it."""
    return len(data) + _BYTES_PER_VALUE * min(_max_values_in(data), MAX_JSON_VALUES)


def to_text(value: Any) -> str:
    """A value as it reads inside a sentence."""
    if isinstance(value, str):
        return value
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return to_json(value).decode()


def from_python(value: Any) -> Any:
    """Copy what Python code handed us (models, dates, sets, tuples) into plain values."""
    from pydantic_core import to_jsonable_python

    try:
        plain = msgspec.to_builtins(
            value, builtin_types=(bytes, bytearray), str_keys=True, enc_hook=to_jsonable_python
        )
        return within_limits(unpack(pack(plain)))
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        raise HeadraceError("bad_value", f"Flows can only carry JSON values and bytes. {error}") from None


def within_limits(value: Any) -> Any:
    """The value, unless it is nested too deeply to be kept."""
    try:
        if len(json := to_json(value)) > 2 * limits.NESTING:
            _check_nesting(json)
    except RecursionError:
        raise _too_deep() from None
    return value


def map_leaves(value: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of `value` with `change` applied to all that is neither a list nor an object."""
    if isinstance(value, dict):
        return {key: map_leaves(item, change) for key, item in value.items()}
    if isinstance(value, _SEQUENCES):
        return [map_leaves(item, change) for item in value]
    return change(value)


def pack(value: Any) -> bytes:
    """The stored form: MessagePack, which unlike JSON keeps bytes apart from text."""
    return ormsgpack.packb(value, default=_pack_big_integer, option=_PACKING)


def unpack(data: bytes) -> Any:
    return ormsgpack.unpackb(data, ext_hook=lambda _tag, digits: int(digits))


def _pack_big_integer(value: object) -> ormsgpack.Ext:
    if not isinstance(value, int):
        raise TypeError(type(value).__name__)
    return ormsgpack.Ext(_BIG_INTEGER, str(value).encode())


def _from_large_json(json: bytes) -> Any:
    if _max_values_in(json) > MAX_JSON_VALUES:
        _validate_json(json)  # This builds no value. Text that only looks like JSON must raise ValueError.
        outline = _without_strings(_without_escapes(json).translate(_AS_SQUARE, b" \t\r\n"))
        if _max_values_in(outline) - outline.count(b"[]") > MAX_JSON_VALUES:
            message = f"The JSON holds more than {MAX_JSON_VALUES:,} values. Send it in several parts."
            raise HeadraceError("too_large", message)
    return _from_json(json)


def _max_values_in(json: bytes) -> int:
    """Each value but the outermost follows a comma or an opening bracket."""
    return 1 + json.count(b",") + json.count(b"[") + json.count(b"{")


def _without_escapes(json: bytes) -> bytes:
    return json.replace(b"\\\\", b"").replace(b'\\"', b"")


def _without_strings(json: bytes) -> bytes:
    """Replace each JSON string with one quote character. Working in slices bounds the memory used."""
    kept, is_in_string = [], False
    for start in range(0, len(json), _SLICE_BYTES):
        pieces = json[start : start + _SLICE_BYTES].split(b'"')
        kept.append(b'"'.join(pieces[is_in_string::2]))
        is_in_string ^= len(pieces) % 2 == 0
        kept.append(b'"' * (is_in_string and len(pieces) > 1))
    return b"".join(kept)


def _check_nesting(json: bytes) -> None:
    """Refuse JSON that is nested too deeply. Scanning the text in C is faster than visiting every value."""
    marks = _without_escapes(json).translate(_AS_SQUARE, _NOT_STRUCTURE)
    brackets = marks.replace(b'""', b"")
    if b'"' in brackets:
        brackets = _without_strings(brackets).replace(b'"', b"")
    for _ in range(limits.NESTING):
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise _too_deep()


def _too_deep() -> HeadraceError:
    return HeadraceError("too_deep", f"The value is nested more than {limits.NESTING} levels deep.")
