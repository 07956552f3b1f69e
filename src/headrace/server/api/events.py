"""The server-sent events of a streamed run."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, Literal

from typing_extensions import TypedDict

from headrace.engine import trace
from headrace.engine.trace_types import RunOutcome
from headrace.security.sealed_tokens import conceal
from headrace.server.api.common import ErrorReply, Events
from headrace.web.events import EventStream


class AcceptedEvent(TypedDict):
    type: Literal["accepted"]
    runId: str
    sessionId: str


class NodeEvent(TypedDict):
    """A node has started."""

    type: Literal["node"]
    node: str
    flow: str


class TextEvent(TypedDict):
    """A `token` is part of a reply that is being written. A `message` is a whole reply."""

    type: Literal["token", "message"]
    node: str
    text: str


class ResetEvent(TypedDict):
    """Discard the tokens since the last `message`."""

    type: Literal["reset"]
    node: str


class ToolEvent(TypedDict):
    type: Literal["tool"]
    node: str
    name: str
    arguments: Any


class DoneEvent(TypedDict):
    type: Literal["done"]
    run: RunOutcome


class FailureEvent(ErrorReply):
    type: Literal["error"]


RunEvent = AcceptedEvent | NodeEvent | TextEvent | ResetEvent | ToolEvent | DoneEvent | FailureEvent


def stream_run(events: EventStream) -> Events[RunEvent]:
    async def redacted() -> AsyncGenerator[dict[str, Any], None]:
        async with aclosing(events):
            async for event in events:
                yield conceal(trace.shown_event(event))

    return Events(redacted())
