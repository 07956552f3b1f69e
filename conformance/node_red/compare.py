"""Compares what the debug nodes of two plays showed: each node's values, their order, and when they came."""

import json
import math
from collections.abc import Iterator
from typing import Any

VARIES = "(varies)"
_LATITUDE = 0.15
"""In seconds. Node-RED's inject node starts 0.1 s after the deploy."""
_INTERNAL = {
    *(("_event",), ("_linkSource",), ("_error",)),
    *(("error", "stack"), ("error", "code"), ("error", "source", "id"), ("error", "source", "type")),
}
"""Fields that describe the runtime's own workings. So does `_msgid`, wherever it is."""

Keys = tuple[str, ...]


def by_node(shown: list[Any]) -> dict[str, list[Any]]:
    nodes: dict[str, list[Any]] = {}
    for node, time, value in sorted(shown, key=lambda each: round(each[1], 3)):
        nodes.setdefault(node, []).append([round(time, 3), _without(value, _INTERNAL, (), None)])
    return nodes


def mask(first: list[Any], second: list[Any]) -> dict[str, Any]:
    """The first play, with VARIES wherever the second differs from it."""
    ours, others, masked = by_node(first), by_node(second), dict[str, Any]()
    for node in sorted(ours.keys() | others.keys()):
        messages, again = ours.get(node, []), others.get(node, [])
        if len(messages) != len(again):
            masked[node] = VARIES
            continue
        pairs = list(zip(messages, again, strict=True))
        varying = {keys for one, other in pairs for keys, *_ in _differences(one[1], other[1], ())}
        times_vary = any(one[0] != other[0] for one, other in pairs)
        masked[node] = [
            [VARIES if times_vary else time, _without(value, varying, (), VARIES)] for time, value in messages
        ]
    return masked


def disagreements(expected: dict[str, Any], shown: list[Any]) -> Iterator[str]:
    actual = by_node(shown)
    for node in sorted(expected.keys() | actual.keys()):
        theirs, ours = expected.get(node, []), actual.get(node, [])
        if theirs == VARIES:
            continue
        for number, ((then, wanted), (now, got)) in enumerate(zip(theirs, ours, strict=False), 1):
            for keys, one, other in _differences(wanted, got, ()):
                where = f"{node}, message {number} {'.'.join(keys)}".strip()
                yield f"{where}: Node-RED {json.dumps(one):.200}, Headrace {json.dumps(other):.200}"
            if then != VARIES and abs(then - now) > _LATITUDE:
                yield f"{node}, message {number}: Node-RED at {then} s, Headrace at {now} s"
        if len(theirs) != len(ours):
            yield f"{node}: Node-RED showed {len(theirs)} messages, Headrace {len(ours)}"


def _differences(one: Any, other: Any, at: Keys) -> Iterator[tuple[Keys, Any, Any]]:
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one | other:
            yield from _differences(one.get(key, "(absent)"), other.get(key, "(absent)"), (*at, key))
    elif isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        for item, other_item in zip(one, other, strict=True):
            yield from _differences(item, other_item, (*at, "*"))
    elif one != VARIES and not _is_same(one, other):
        yield at, one, other


def _is_same(one: Any, other: Any) -> bool:
    if {type(one), type(other)} <= {int, float}:
        return math.isclose(one, other, rel_tol=1e-14)
    return type(one) is type(other) and bool(one == other)


def _without(value: Any, paths: set[Any], at: Keys, instead: str | None) -> Any:
    if at in paths:
        return instead
    if isinstance(value, list):
        return [_without(item, paths, (*at, "*"), instead) for item in value]
    if not isinstance(value, dict):
        return value
    kept = (key for key in value if instead or (key != "_msgid" and (*at, key) not in paths))
    return {key: _without(value[key], paths, (*at, key), instead) for key in kept}
