"""Tells an agent that makes progress from one that goes round in circles."""

from collections import Counter
from collections.abc import Hashable, Sequence

import msgspec

from headrace.common.messages import Message, ToolCall

_PATIENCE_WITH_NEW_RESULTS = 3
"""Old calls with new results may be polling or paging, so they get this many times the repeats.

They are still limited, because an action that is repeated often returns a new id each time.
"""


class _Repeats:
    """How often each call has been made again since the last reply that brought anything new."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._seen: set[Hashable] = set()
        self._counts: Counter[bytes] = Counter()

    def observe(self, calls: set[bytes], news: set[Hashable]) -> None:
        if news <= self._seen:
            self._counts.update(calls)
        else:
            self._seen |= news
            self._counts.clear()

    def are_used_up(self, calls: set[bytes]) -> bool:
        return all(self._counts[call] >= self._limit for call in calls)


class Repetition:
    def __init__(self, max_repeats: int) -> None:
        self._with_old_results = _Repeats(max_repeats)
        self._with_any_results = _Repeats(max_repeats * _PATIENCE_WITH_NEW_RESULTS)

    def observe(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        keys = _keys(calls)
        texts = [result["content"] for result in results] or [""]
        self._with_old_results.observe(set(keys), set(zip(keys, texts, strict=True)))
        self._with_any_results.observe(set(keys), set(keys))

    def is_stuck(self, calls: Sequence[ToolCall]) -> bool:
        """Whether these calls would be one repeat too many."""
        keys = set(_keys(calls))
        return self._with_old_results.are_used_up(keys) or self._with_any_results.are_used_up(keys)


def _keys(calls: Sequence[ToolCall]) -> list[bytes]:
    """A reply without calls is one whose JSON was not usable, and all of those count as the same."""
    named = ([call["name"], call["arguments"]] for call in calls)
    return [msgspec.json.encode(each, order="sorted", enc_hook=repr) for each in named] or [b""]
