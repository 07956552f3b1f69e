"""The values that flows pass around: JSON plus bytes, with whole numbers of any size."""

import re
from collections.abc import Callable
from typing import Any

import msgspec
import ormsgpack

from headrace import limits
from headrace.errors import HeadraceError

_BIG_INTEGER = 1
_SEQUENCES = (list, tuple)
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\ud[89a-f]\w\w", re.IGNORECASE)
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')
_PACKING = ormsgpack.OPT_PASSTHROUGH_BIG_INT | ormsgpack.OPT_REPLACE_SURROGATES

to_json = msgspec.json.Encoder().encode
_from_json = msgspec.json.Decoder().decode


def from_json(text: bytes | str) -> Any:
    """Parse JSON that came from outside. Raises ValueError if it is not JSON."""
    data = text.encode() if isinstance(text, str) else text.removeprefix(b"\xef\xbb\xbf")
    try:
        value = _from_json(data)
    except RecursionError:
        raise _too_deep() from None
    except ValueError:
        if rb"\u" not in data:
            raise
        # JavaScript clients send half an emoji when they cut text short, and JSON's grammar allows it.
        value = _from_json(_SURROGATES.sub(lambda escape: escape[1] or b"\\ufffd", data))
    _check_nesting(data)
    return value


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
        _check_nesting(to_json(value))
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


def _check_nesting(json: bytes) -> None:
    """On the text, where it takes a few passes in C, and not a visit to every value."""
    if len(json) > 2 * limits.NESTING:
        marks = json.replace(b"\\\\", b"").replace(b'\\"', b"").translate(_AS_SQUARE, _NOT_STRUCTURE)
        brackets = b"".join(marks.replace(b'""', b"").split(b'"')[::2])
        for _ in range(limits.NESTING):
            if not (brackets := brackets.replace(b"[]", b"")):
                return
        raise _too_deep()


def _too_deep() -> HeadraceError:
    return HeadraceError("too_deep", f"The value is nested more than {limits.NESTING} levels deep.")
