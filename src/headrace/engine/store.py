"""What the engine stores, as rows, and what it needs from a database. Blobs are packed values."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

Status = Literal[
    "running",
    "queued",
    "approval",
    "uncertain",
    "completed",
    "waiting",
    "disqualified",
    "failed",
    "cancelled",
]
UNFINISHED: frozenset[Status] = frozenset({"running", "queued", "approval", "uncertain"})
NEEDS_OPERATOR: frozenset[Status] = frozenset({"approval", "uncertain"})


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
    state: bytes


class LogRow(NamedTuple):
    """The steps and records that an unfinished run added between two commits."""

    run: int
    position: int
    entries: bytes


class ConversationRow(NamedTuple):
    flow: str
    kind: Literal["session", "history"]
    id: str
    updated: float
    turns: int
    waiting: str | None
    state: bytes


class TurnRow(NamedTuple):
    flow: str
    kind: Literal["session", "history"]
    id: str
    number: int
    messages: bytes


class StateRow(NamedTuple):
    scope: str
    name: str
    value: bytes


class OnceRow(NamedTuple):
    """An effect with a `onceKey`. It has no result while its outcome is unknown."""

    effect: str
    name: str
    run: int
    result: bytes | None


class ClaimRow(NamedTuple):
    """The run that an idempotency key started."""

    name: str
    run: int


class ApprovalRow(NamedTuple):
    id: int
    run: int
    effect: str
    flow: str
    node: str
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn"]
    expires_at: float | None
    decided_at: float | None
    details: bytes


class FileRow(NamedTuple):
    """A file that a run made, such as a screenshot."""

    run: int
    id: str
    name: str
    media_type: str
    content: bytes


class VersionRow(NamedTuple):
    id: int
    deployed: int
    """0 for a draft that was only tried."""
    files: bytes
    """The digest of each source, by its path."""


class SourceRow(NamedTuple):
    digest: str
    text: str


Row = tuple[Any, ...]
R = TypeVar("R", bound=Row)
Deletion = tuple[type[Row], Row]
"""A table, and the first values of the key of the rows to remove."""

KEY_LENGTH: dict[type[Row], int] = {
    RunRow: 1,
    LogRow: 2,
    ConversationRow: 3,
    TurnRow: 4,
    StateRow: 2,
    OnceRow: 2,
    ClaimRow: 1,
    ApprovalRow: 1,
    FileRow: 2,
    VersionRow: 1,
    SourceRow: 1,
}
"""How many of a row's first fields are its key."""


class Unfinished(NamedTuple):
    id: int
    flow: str
    session: str
    status: Status
    wake_at: float | None


class Store(Protocol):
    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        """Delete, then insert or replace, in one transaction that is on disk when this returns."""

    async def find(self, table: type[R], *key: Any, last: int | None = None) -> Sequence[R]:
        """The rows whose key starts with these values, in key order."""

    async def unfinished(self) -> Sequence[Unfinished]:
        """Oldest first."""
