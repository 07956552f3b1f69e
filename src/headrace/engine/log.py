"""A run's log, in the form in which it is stored: the steps that it took, and the records of its effects.

Every value is in the log once. Pending work and later steps point at it by position.
"""

from typing import Any, Literal, NamedTuple

from msgspec import Struct

from headrace.common.values import unpack
from headrace.engine import ids
from headrace.store.rows import LogRow, RunRow, Status, Store

EntryKind = Literal["input", "step", "also", "route", "branch"]
"""`also` is a step's further output, `route` a choice among its edges, and `branch` starts a frame.

A second `input` replaces the first, as when a trigger joins several messages.
"""
Phase = Literal["started", "done", "failed", "unknown", "cleared", "asked", "noted"]


class Entry(NamedTuple):
    kind: EntryKind
    node: str
    frame: str
    visit: int
    source: int
    """The position of the entry whose output was this one's input."""
    port: str | None
    output: tuple[Any] | tuple[()] | dict[str, Any]
    """The value, or nothing if it is the same as the input, or the fields that were merged over the input."""
    started: float
    ended: float
    note: Any

    @property
    def key(self) -> str:
        """The key of the entry's step. The keys of that step's effects begin with it."""
        return f"{self.frame}{self.node}#{self.visit}"


class Record(NamedTuple):
    key: str
    phase: Phase
    at: float
    data: Any


class Reply(Struct, frozen=True, gc=False):
    """What a flow answers to its webhook's caller."""

    status: int
    headers: dict[str, str | list[str]]
    """A list is a header that is sent several times."""
    body: bytes


class Result(Struct, frozen=True, gc=False):
    """A run as of one commit."""

    number: int
    flow: str
    trigger: str
    session_id: str
    status: Status
    replies: list[str]
    """What the run said to the user."""
    output: Any
    """The output of the run's last step."""
    memory: dict[str, Any]
    error: dict[str, Any] | None
    """`code`, `message` and `node`."""
    reply: Reply | None
    has_ended: bool
    """The run will not continue, even after a decision.

    An unattended run that is `uncertain` has ended too.
    """
    customer: str | None

    @property
    def id(self) -> str:
        return ids.show(self.number)

    @property
    def response(self) -> str | None:
        return response_of(self.replies)


def response_of(replies: list[str]) -> str | None:
    return "\n\n".join(replies) if replies else None


def overlaid(input: Any, fields: dict[str, Any]) -> dict[str, Any]:
    return input | fields if isinstance(input, dict) else fields


def unstorable(error: TypeError, node: str) -> dict[str, str]:
    """The failure of a run that holds a value which cannot be packed, such as one nested without end."""
    return {"code": "bad_value", "message": f"A value cannot be stored: {error}.", "node": node}


class StoredRun:
    def __init__(self, row: RunRow, logs: list[LogRow]) -> None:
        self.row = row
        replies, memory, error, reply, last, self.progress, *tail = unpack(row.state)
        chunks = [unpack(each.entries) for each in logs]
        self.flushed = sum(len(entries) for entries, _ in chunks), sum(len(records) for _, records in chunks)
        self.entries = [Entry(*entry) for entries, _ in (*chunks, tail) for entry in entries]
        self.records = [Record(*record) for _, records in (*chunks, tail) for record in records]
        self.size = sum(len(each.entries) for each in logs)
        self.values: list[Any] = []
        for entry in self.entries:
            if isinstance(entry.output, dict):
                self.values.append(overlaid(self.values[entry.source], entry.output))
            else:
                self.values.append(entry.output[0] if entry.output else self.values[entry.source])
        output = self.values[last] if last else None
        self.result = Result(
            row.id,
            row.flow,
            row.trigger,
            row.session,
            row.status,
            replies,
            output,
            memory,
            error,
            reply and Reply(*reply),
            bool(row.has_ended),
            row.customer,
        )

    @classmethod
    async def load(cls, store: Store, run_id: int) -> "StoredRun":
        # Read the run's row first: the logs can only be ahead of it, so it never points past them.
        rows = await store.find(RunRow, run_id)
        if not rows:
            raise ids.not_found(ids.show(run_id))
        return cls(rows[0], list(await store.find(LogRow, run_id)))
