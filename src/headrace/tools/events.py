"""`@on`: handlers for what happens in runs."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, TypeVar

Handler = TypeVar("Handler", bound=Callable[..., Any])


class Event(StrEnum):
    TRIGGER = "trigger"
    AI_MESSAGE = "ai_message"
    TURN_END = "turn_end"
    ERROR = "error"
    APPROVAL = "approval"
    UNCERTAIN = "uncertain"


def on(event: Event) -> Callable[[Handler], Handler]:
    """Call this function, sync or async, with each such event."""

    def mark(handler: Handler) -> Handler:
        handler.__dict__.setdefault("headrace_events", []).append(Event(event))
        return handler

    return mark


@dataclass(frozen=True)
class RunEvent:
    run_id: str
    session_id: str


@dataclass(frozen=True)
class TriggerEvent(RunEvent):
    name: str
    body: Any
    """The trigger's input. For a webhook, the request's body."""
    input: Any
    """All that the trigger emits."""
    memory: dict[str, Any]


@dataclass(frozen=True)
class TriggerResult:
    is_qualified: bool = True
    memory: Mapping[str, Any] | None = None
    messages: Sequence[str | Mapping[str, Any]] | None = None
    """These join the conversation in place of the input's own message. Text stands for a user's message."""


@dataclass(frozen=True)
class MessageEvent(RunEvent):
    node: str
    message: str


@dataclass(frozen=True)
class TurnEndEvent(RunEvent):
    status: str
    response: str | None
    memory: dict[str, Any]


@dataclass(frozen=True)
class ErrorEvent(RunEvent):
    node: str
    code: str
    message: str


@dataclass(frozen=True)
class ApprovalEvent(RunEvent):
    id: str
    node: str
    summary: str
    arguments: Any
    expires_at: float | None


@dataclass(frozen=True)
class UncertainEvent(RunEvent):
    node: str
    effect: str
    """Names the effect when the run is resolved."""
    message: str
    arguments: Any
