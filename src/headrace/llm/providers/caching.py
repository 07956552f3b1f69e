"""Decides what of a request is written to the provider's prompt cache.

A write costs a quarter more than plain input, and a read a tenth of it. So a part is written only when it has
already come twice within the cache's lifetime. One-off prompts, sliding windows and slow conversations then cost
no more than without a cache.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from headrace.common.messages import Message, Request
from headrace.llm.lengths import message_length
from headrace.llm.providers.recent import Recent

_REPLIES_TO_LOOK_BACK = 3
_CHANGES_BEFORE_MOVING = 2
_SHORTEST_CACHED = 4000
"""In characters. Most providers cache nothing below 1,024 tokens."""


class _Chain(NamedTuple):
    """A series of requests, each of which began with all the messages of the one before."""

    calls: int = 0
    has_turns: bool = False
    context: int = 0
    context_changes: int = 0


class CachePlan(NamedTuple):
    instructions: bool = False
    """Write the tools and the stable instructions."""
    messages: bool = False
    """Write all the messages."""
    moves_context: bool = False
    """The context keeps changing, so send it after the latest question, where it spoils nothing before it."""


class CachePlanner:
    def __init__(self) -> None:
        self._seen: Recent[_Chain] = Recent()

    def plan(self, model_id: str, request: Request) -> CachePlan:
        head = _head(model_id, request)
        if self._seen.get(head) is None:
            return CachePlan()
        before, now = self._chain(head, request)
        if (
            now.context_changes >= _CHANGES_BEFORE_MOVING
            and sum(map(message_length, request.messages)) >= _SHORTEST_CACHED
        ):
            return CachePlan(True, request.messages[-1]["role"] == "tool", moves_context=True)
        # Most tool loops end with their second call, and nothing reads a single turn after that.
        goes_on = now.has_turns or now.calls > 2
        return CachePlan(True, goes_on and now.context == before.context)

    def note_answered(self, model_id: str, request: Request, seconds: float) -> None:
        """Only an answered request counts, because a retry shows nothing about what will come again."""
        head = _head(model_id, request)
        if messages := request.messages:
            self._seen.put(_start(head, messages, len(messages)), self._chain(head, request)[1], seconds)
        self._seen.put(head, _Chain(), seconds)

    def _chain(self, head: int, request: Request) -> tuple[_Chain, _Chain]:
        """The chain that this request extends, without it and with it."""
        messages, context = request.messages, hash(request.context)
        for length in _earlier_lengths(messages):
            if before := self._seen.get(_start(head, messages, length)):
                is_new_turn = any(message["role"] == "user" for message in messages[length:])
                changes = before.context_changes + (context != before.context)
                return before, _Chain(before.calls + 1, before.has_turns or is_new_turn, context, changes)
        return _Chain(), _Chain(1, False, context)


def _head(model_id: str, request: Request) -> int:
    return hash((model_id, request.instructions, *((tool.name, tool.description) for tool in request.tools)))


def _start(head: int, messages: Sequence[Message], length: int) -> int:
    """Identifies the first `length` messages by a few of them, which is enough for a hint."""
    first, last = messages[0], messages[length - 1]
    return hash((head, length, first["content"], messages[length // 2]["content"], last["content"]))


def _earlier_lengths(messages: Sequence[Message]) -> Iterator[int]:
    """Where an earlier request may have ended: before each reply, latest first. Or it was this same request."""
    replies = (index for index in range(len(messages) - 1, 0, -1) if messages[index]["role"] == "assistant")
    yield from islice(replies, _REPLIES_TO_LOOK_BACK)
    if messages:
        yield len(messages)
