"""Topics and filters: which are valid, and which overlap."""

import re
from collections.abc import Iterable, Mapping
from itertools import zip_longest
from typing import Annotated

from pydantic import AfterValidator

_LONGEST = 65535
# Brokers disconnect a client that sends one of these characters.
_FORBIDDEN = re.compile(
    "[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufdd0-\ufdef"
    + "".join(chr(plane << 16 | last) for plane in range(17) for last in (0xFFFE, 0xFFFF))
    + "]"
)
_MOST_LEVELS = 200
_SHARING = {"$share": "$share/name/", "$queue": "$queue/"}
"""The prefixes of shared subscriptions. `$queue` is EMQX's. Messages arrive without the prefix, so no input would
match them.
"""
_PLACEHOLDER = re.compile(r"\$\{(env|secret)\.[^{}]*\}|\{\{[^{}]*\}\}")


def has_wildcard(filter: str) -> bool:
    return "+" in filter or "#" in filter


def valid_topic(topic: str) -> str:
    if has_wildcard(topic):
        raise ValueError(f"{topic!r:.80} holds + or #, which only a subscription may")
    return valid_filter(topic)


def valid_filter(filter: str) -> str:
    levels = filter.split("/")
    if _FORBIDDEN.search(filter):
        raise ValueError(f"{filter!r:.80} holds a control character")
    if not 0 < len(filter.encode()) <= _LONGEST or len(levels) > _MOST_LEVELS:
        raise ValueError(f"a topic must have 1 to {_LONGEST:,} bytes, and at most {_MOST_LEVELS} levels")
    if "#" in levels[:-1] or any(len(level) > 1 and ("+" in level or "#" in level) for level in levels):
        raise ValueError(
            f'"{filter:.80}" is not a topic filter. + and # each stand for a whole level, and # comes last'
        )
    if prefix := _SHARING.get(levels[0]):
        raise ValueError(f"shared subscriptions are not supported. Write it without {prefix}")
    return filter


def without_placeholders(written: str) -> str:
    """Reject placeholders. They are not expanded in a topic filter, so the filter would never match."""
    if found := _PLACEHOLDER.search(written):
        raise ValueError(f"{found[0]} is not filled in here. Write the actual topic")
    return written


Filter = Annotated[str, AfterValidator(valid_filter), AfterValidator(without_placeholders)]


def overlap(one: str, other: str) -> bool:
    """Whether some topic matches both filters. A topic is the filter that matches only itself."""
    if {one[:1], other[:1]} in ({"$", "#"}, {"$", "+"}):  # Wildcards leave out the broker's own topics.
        return False
    for left, right in zip_longest(one.split("/"), other.split("/")):
        if "#" in (left, right):
            return True
        if None in (left, right) or (left != right and "+" not in (left, right)):
            return False
    return True


def matches_any(filters: Iterable[str], topic: str) -> bool:
    return any(overlap(filter, topic) for filter in filters)


def cover(wanted: Mapping[str, int]) -> dict[str, int]:
    """Return filters that cover all the wanted ones and do not overlap, each with the highest QoS that it serves.

    Brokers differ in how many copies they send for overlapping subscriptions. Without overlaps, all send one.
    """
    plain = {filter: qos for filter, qos in wanted.items() if not has_wildcard(filter)}
    wild: dict[str, int] = {}
    for filter in sorted(wanted.keys() - plain.keys()):
        qos = wanted[filter]
        while other := next((each for each in wild if overlap(each, filter)), None):
            filter, qos = _widen(filter, other), max(qos, wild.pop(other))
        wild[filter] = qos
    for topic in list(plain):
        if other := next((each for each in wild if overlap(each, topic)), None):
            wild[other] = max(wild[other], plain.pop(topic))
    return wild | plain


def _widen(one: str, other: str) -> str:
    levels: list[str] = []
    for left, right in zip_longest(one.split("/"), other.split("/")):
        if "#" in (left, right):
            return "/".join([*levels, "#"])
        levels.append(left if left == right else "+")
    return "/".join(levels)
