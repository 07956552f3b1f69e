"""Patches carry a change to a variable between a script and the store, without the unchanged parts.

A patch is None to delete, `[value]` to replace, or an object with a patch for each changed entry. A list's
entries are named by their indexes, and its size by `length`.
"""

from collections.abc import Collection, Iterable
from itertools import compress, repeat
from operator import is_not
from typing import Any

from headrace.script.scope import MISSING

Patch = list[Any] | dict[str, Any] | None
_FEW = 32


def patched(base: Any, patch: Patch) -> Any:
    """Apply a patch. Returns the new value, which shares its unchanged parts with `base`, or MISSING."""
    if not isinstance(patch, dict):
        return patch[0] if patch else MISSING
    if isinstance(base, list):
        [length] = patch.get("length", [len(base)])
        items = base[:length] + [None] * (length - len(base))
        for index in map(int, patch.keys() - {"length"}):
            items[index] = patched(items[index], patch[str(index)])
        return items
    fields = dict(base)
    for key, inner in patch.items():
        if inner is None:
            fields.pop(key, None)
        else:
            fields[key] = patched(base.get(key), inner)
    return fields


def diff(base: Any, value: Any) -> Patch:
    """The patch that turns `base` into `value`.

    Stored values are never changed in place, so a part that is still the same object is skipped.
    """
    patch: dict[str, Any]
    if isinstance(base, list) and isinstance(value, list):
        earlier = base + [MISSING] * (len(value) - len(base))
        if (indexes := _changed(range(len(value)), earlier, value)) is not None:
            patch = {str(index): diff(earlier[index], value[index]) for index in indexes}
            return patch | {"length": [len(value)]}
    elif _is_object(base) and _is_object(value):
        kept = [*filter(value.__contains__, base)]
        keys = _changed(value, map(base.get, value, repeat(MISSING)), value.values())
        if keys is not None and kept == [*value][: len(kept)]:  # A patch cannot change the order.
            patch = {key: diff(base.get(key, MISSING), value[key]) for key in keys}
            return patch | dict.fromkeys(base.keys() - kept if len(kept) < len(base) else ())
    return None if value is MISSING else [value]


def _changed(keys: Collection[Any], earlier: Iterable[Any], now: Iterable[Any]) -> list[Any] | None:
    """The keys whose values changed, or None if it is cheaper to replace the whole value."""
    changed = [*compress(keys, map(is_not, earlier, now))]
    return changed if len(changed) <= _FEW + len(keys) / 8 else None


def _is_object(value: Any) -> bool:
    """Whether this is a plain object. A dict with `$js` is a Date, Map or Set to a script."""
    return isinstance(value, dict) and "$js" not in value
