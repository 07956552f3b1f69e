"""The shapes of what `trace` returns. They are also the API's reply models, so their docstrings are public."""

from typing import Any, Literal, NotRequired

from pydantic import with_config
from typing_extensions import TypedDict

from headrace.common.messages import Reply
from headrace.store.rows import Kind, Status

allows_extra_fields = with_config(
    json_schema_extra={"additionalProperties": True}, use_attribute_docstrings=True
)
"""Marks a reply model that may have more fields than it declares."""

EffectStatus = Literal["running", "done", "failed", "uncertain", "pending"]


@allows_extra_fields
class RunError(TypedDict):
    """Some errors add details, such as an HTTP status."""

    code: str
    message: str
    node: NotRequired[str]


class Spending(TypedDict):
    tokens: int
    cost: float | None
    """In US dollars, without the calls whose price is not known. Null if no price is known."""
    unpricedCalls: int


class CacheUse(TypedDict):
    cachedTokens: int
    """The part of `tokens` that providers read from their prompt caches."""
    saved: float
    """The dollars that those caches saved, after the price of writing to them."""


class _RunBase(TypedDict):
    id: str
    flow: str
    trigger: str
    sessionId: str
    customer: str | None
    status: Status


class RunSummary(_RunBase, Spending, CacheUse):
    version: str
    startedAt: str
    seconds: float


class WebhookReply(TypedDict):
    statusCode: int
    body: str


class RunOutcome(_RunBase):
    runId: str
    """The same as `id`."""
    response: str | None
    """What the flow said to the user."""
    output: Any
    """The output of the last step."""
    memory: dict[str, Any]
    error: RunError | None
    reply: WebhookReply | None


@allows_extra_fields
class TraceStep(TypedDict):
    """A node may add fields of its own."""

    key: str
    kind: Literal["input", "step", "also", "route", "branch"]
    """`also` is a further output of a step, `route` is a choice among its edges, and `branch` starts a branch."""
    flow: str
    node: str
    port: str | None
    input: Any
    output: Any
    startedAt: str
    seconds: float
    error: NotRequired[RunError]
    to: NotRequired[str]
    """The node that a `route` chose."""
    chosenBy: NotRequired[Literal["examples", "model"]]
    """For a `route` among edges that have examples. `note` says why."""
    end: NotRequired[str]
    """Why a `route` chose no node."""
    note: NotRequired[str]
    leftOutFiles: NotRequired[list[str]]
    """For each attachment that the model got only a note about, the reason."""
    rejected: NotRequired[str]
    """Why a guard rejected the value."""


@allows_extra_fields
class TraceEffect(TypedDict):
    """A model call, tool call, request or other action."""

    key: str
    step: str
    """The key of its step."""
    node: str
    kind: str
    name: str
    arguments: Any
    attempts: int
    startedAt: str
    status: EffectStatus
    seconds: NotRequired[float]
    result: NotRequired[Reply | Any]
    """A `Reply` if `kind` is `model`."""
    error: NotRequired[RunError | None]


class RunTrace(RunSummary, RunOutcome):
    input: Any
    path: list[str]
    """The names of the nodes that ran, in order."""
    steps: list[TraceStep]
    effects: list[TraceEffect]


class ConversationSummary(TypedDict):
    id: str
    flow: str
    kind: Kind
    customer: str
    waitingOn: str | None
    """The node that waits for the user's next message."""
    updatedAt: str


class Approval(TypedDict):
    id: str
    runId: str
    flow: str
    node: str
    customer: str | None
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"]
    askedAt: str
    expiresAt: str | None
    decidedAt: str | None
    summary: str
    arguments: Any
    by: str | None
    note: str | None
