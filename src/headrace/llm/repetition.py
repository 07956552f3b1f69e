"""Tells an agent that makes progress from one that goes round in circles."""

from collections.abc import Sequence

import msgspec

from headrace.common.messages import Message, ToolCall

_PATIENCE_WITH_NEW_RESULTS = 3
"""Old calls with new results may be polling or paging, so they get this many times the repeats.

They are still limited, because an action that is repeated often returns a new id each time.
"""


class Repetition:
    """Counts the latest rounds in a row that brought nothing new. A round is a reply and the answers to it."""

    def __init__(self, max_repeats: int) -> None:
        self._max_repeats = max_repeats
        self._calls: set[bytes] = set()
        self._outcomes: set[tuple[bytes, str]] = set()
        self._rounds_of_old_calls = self._rounds_of_old_outcomes = 0

    def observe(self, calls: Sequence[ToolCall], results: Sequence[Message]) -> None:
        keys = [_key(call) for call in calls]
        outcomes = {(key, result["content"]) for key, result in zip(keys, results, strict=True)}
        self._rounds_of_old_calls = self._rounds_of_old_calls + 1 if self._calls.issuperset(keys) else 0
        self._rounds_of_old_outcomes = self._rounds_of_old_outcomes + 1 if outcomes <= self._outcomes else 0
        self._calls.update(keys)
        self._outcomes |= outcomes

    def is_stuck(self, calls: Sequence[ToolCall]) -> bool:
        """Whether these calls would be one repeat too many."""
        return (
            self._rounds_of_old_outcomes >= self._max_repeats
            or self._rounds_of_old_calls >= self._max_repeats * _PATIENCE_WITH_NEW_RESULTS
        ) and self._calls.issuperset(map(_key, calls))


def _key(call: ToolCall) -> bytes:
    return msgspec.json.encode([call["name"], call["arguments"]], order="sorted", enc_hook=repr)
