"""What the engine stores, as rows, and what it needs from a database. Blobs are packed values."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from headrace.common.values import pack, unpack
from headrace.store.database import Database
from headrace.store.tables import R, Row, table

Status = Literal[
    "running",
    "queued",
    "confirmation",
    "approval",
    "handover",
    "uncertain",
    "completed",
    "waiting",
    "disqualified",
    "failed",
    "cancelled",
]
UNFINISHED: frozenset[Status] = frozenset(
    {"running", "queued", "confirmation", "approval", "handover", "uncertain"}
)
NEEDS_OPERATOR: frozenset[Status] = frozenset({"approval", "handover", "uncertain"})
Kind = Literal["session", "history"]
OWN_SCOPE = "headrace"
"""Where the engine keeps its own shared state."""
OUT_OF_QUEUE = 0
"""The `place` of a run that has left its session's queue while it waits."""
ERASED = "\terased"
"""Replaces the id of a customer who has been erased. No real id can hold a tab."""


class ConversationKey(NamedTuple):
    customer: str
    """The conversation's owner.

    Without a verified customer, whoever knows the id owns it, so this repeats the id.
    """
    flow: str
    """The flow's identity, which a rename does not change."""
    kind: Kind
    id: str


@table("runs", run="id", customer=("customer",), expires_with_run=True)
class RunRow(NamedTuple):
    id: int
    flow: str
    trigger: str
    session: str
    kept: int
    """1 if the session is stored, and so worth finding runs by."""
    status: Status
    version: int
    updated: float
    wake_at: float | None
    tokens: int
    cost: float
    unpriced: int
    """How many of its model calls have no known price."""
    cached: int
    """How many of its tokens were read from a prompt cache."""
    saved: float
    """The dollars that prompt caches saved, after the price of writing to them."""
    has_ended: int
    """1 if the run has ended. An unattended run that is `uncertain` has ended, and so blocks no other run."""
    place: int | None
    """The run's position in the order of arrival. None means that its id is its position."""
    flow_identity: str
    customer: str | None
    verified_customer: str | None
    """The same as `customer`, if the trigger verified who the customer is."""
    history: str | None
    """The id of the agent's history that it uses."""
    state: bytes

    @property
    def session_key(self) -> ConversationKey:
        return self.conversation_key("session", self.session)

    def conversation_key(self, kind: Kind, id: str) -> ConversationKey:
        return ConversationKey(self.verified_customer or id, self.flow_identity, kind, id)


@table("logs", key=2, run="run", expires_with_run=True)
class LogRow(NamedTuple):
    """The steps and records that an unfinished run added between two commits."""

    run: int
    position: int
    entries: bytes


@table("conversations", key=4, customer=("customer",))
class ConversationRow(NamedTuple):
    customer: str
    flow: str
    kind: Kind
    id: str
    updated: float
    turns: int
    waiting: str | None
    state: bytes

    @property
    def key(self) -> ConversationKey:
        return ConversationKey(*self[:4])


@table("turns", key=5, customer=("customer", "author"), packed=("messages",))
class TurnRow(NamedTuple):
    customer: str
    flow: str
    kind: Kind
    id: str
    number: int
    author: str | None
    """The customer whose turn it is, in a history that several share."""
    messages: bytes


@table("state", key=2)
class StateRow(NamedTuple):
    scope: str
    name: str
    value: bytes


def _without_result(row: "OnceRow") -> "OnceRow":
    return row._replace(customer=ERASED, result=row.result and pack(None))


@table("once", key=2, run="run", customer=("customer",), on_erasure=_without_result, packed=("result",))
class OnceRow(NamedTuple):
    """An effect with a `onceKey`. It has no result while its outcome is unknown."""

    effect: str
    digest: str
    """A keyed hash of the `onceKey`, so that it can outlive an erasure."""
    run: int
    customer: str | None
    result: bytes | None


@table("claims", run="run", expires_with_run=True, on_erasure="keep")
class IdempotencyKeyRow(NamedTuple):
    """The run that an idempotency key started."""

    name: str
    """A hash of the key and its scope."""
    run: int


def _only_the_decision(row: "ApprovalRow") -> "ApprovalRow":
    details = {"summary": "Erased", "arguments": None, "by": unpack(row.details)["by"], "note": None}
    return row._replace(customer=None, details=pack(details))


@table("approvals", run="run", customer=("customer",), on_erasure=_only_the_decision, packed=("details",))
class ApprovalRow(NamedTuple):
    id: int
    run: int
    effect: str
    flow: str
    node: str
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"]
    expires_at: float | None
    decided_at: float | None
    customer: str | None
    details: bytes


@table("files", key=2, run="run", customer=("customer",), expires_with_run=True)
class FileRow(NamedTuple):
    """A file that a run made, such as a screenshot."""

    run: int
    id: str
    name: str
    media_type: str
    content: bytes
    customer: str | None = None
    """Only for a file that belongs to no run."""


@table("versions")
class VersionRow(NamedTuple):
    id: int
    deployed: int
    """0 for a draft that was only tried."""
    files: bytes
    """The digest of each source, by its path."""
    identities: bytes | None
    """The identity of each flow and node that has been renamed, by its id."""


@table("sources")
class SourceRow(NamedTuple):
    digest: str
    text: str


Deletion = tuple[type[Row], Row]
"""A table, and the first values of the key of the rows to remove."""


class Unfinished(NamedTuple):
    place: int
    id: int
    session: ConversationKey
    status: Status
    wake_at: float | None
    updated: float


class Store(Protocol):
    database: Database

    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        """Delete, then insert or replace, in one transaction that is on disk when this returns."""

    async def find(self, table: type[R], *key: Any, last: int | None = None) -> Sequence[R]:
        """The rows whose key starts with these values, in key order."""

    async def unfinished(self) -> Sequence[Unfinished]:
        """The runs that have not ended, in the order of their arrival."""

    async def count_unfinished(self) -> Counter[tuple[str, Status]]:
        """Count runs by flow and status.

        Unlike `unfinished`, this includes runs that have ended `uncertain`.
        """


async def own_value(store: Store, name: str, default: Any = None) -> Any:
    """One of the engine's own values, as it is stored."""
    rows = await store.find(StateRow, OWN_SCOPE, name)
    return unpack(rows[0].value) if rows else default
