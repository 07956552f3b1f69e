"""One run in memory, and how it is written to the journal and read back."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import astuple

from headrace.engine import ids, publishing
from headrace.engine.clock import Timer
from headrace.engine.conversation import Conversation
from headrace.engine.frame import Frame
from headrace.engine.journal import Journal
from headrace.engine.log import Entry, Phase, Record, Reply, Result, StoredRun, unstorable
from headrace.engine.store import UNFINISHED, LogRow, Row, RunRow, Status
from headrace.engine.turns import Turns
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode
from headrace.tools.events import Event, RunEvent
from headrace.values import pack

if TYPE_CHECKING:
    from headrace.engine.core import Engine
    from headrace.engine.trigger import AnyTrigger

Listener = Callable[[dict[str, Any]], None]
_NOTHING: Any = MappingProxyType({})
_new_row: Callable[[Row], RunRow] = partial(tuple.__new__, RunRow)
"""Several times as fast as the named tuple's own constructor."""
_MAY_GO_ON = UNFINISHED | {"failed"}
_MOST_PRESSING_FIRST: tuple[Status, ...] = ("uncertain", "approval", "running")


class Wait(NamedTuple):
    woken: asyncio.Future[None]
    status: Status
    until: float | None
    timer: Timer | None


class Run(Struct, eq=False):
    engine: "Engine"
    journal: Journal
    now: Callable[[], float]
    id: int
    graph: Graph
    trigger: "AnyTrigger"
    session: Conversation
    input: Any
    arrived: float
    entries: list[tuple[Any, ...]]
    """Each has the fields of an `Entry`."""
    values: list[Any]
    """The output of each entry."""
    has_named_session: bool = False
    listener: Listener | None = None
    deadline: float | None = None
    """Past this time it starts no effect."""
    root: Frame = cast(Frame, None)
    frames: dict[str, Frame] = {}
    records: list[tuple[str, Phase, float, Any]] = []
    latest: dict[str, Record] = {}

    status: Status = "running"
    replies: list[str] = []
    """Replaced, and never changed in place."""
    reply_is_provisional: bool = False
    reply: Reply | None = None
    waits_on: AnyNode | None = None
    error: dict[str, Any] | None = None
    failed_records: tuple[str, ...] = ()
    """The effects that failed the run, which a retry tries again."""
    has_acted: bool = False
    """An effect that must not be repeated has happened, or may have."""
    turns_at_end: int = 0
    """How long its conversation was when it failed."""
    is_cancelled: bool = False
    is_disqualified: bool = False
    wake_at: float | None = None
    tokens: int = 0
    cost: float = 0.0
    recoveries: int = 0
    """Restarts since it last made progress."""

    # The rest is never stored.
    is_launched: bool = False
    is_detached: bool = False
    """It has left memory, and this object must change nothing any more."""
    busy: int = 0
    """How many of its strands are at work, as opposed to waiting for time or a person."""
    tasks: dict[asyncio.Task[Any], None] = {}
    waits: dict[str, Wait] = {}
    holders: dict[Hashable, Turns] = {}
    attempts: dict[str, asyncio.Task[Any]] = {}
    """Unrepeatable calls, whose outcome must survive even a failed commit."""
    reading: dict[str, asyncio.Timeout] = {}
    """Calls under way that change nothing, which cancelling the run cuts short."""
    notices: publishing.Notices = ()
    announcing: asyncio.Task[None] | None = None
    published: Result | None = None
    """What callers may know of it: the run as of its latest commit."""
    checkpointed: Result | None = None
    stored: Result | None = None
    """As of its latest cut, and of its latest commit."""
    sealed: RunRow | None = None
    flushed: tuple[int, int] = (0, 0)
    """How many entries and records are in log rows."""

    def __post_init__(self) -> None:
        self.root = Frame(self, "")

    def touch(self) -> None:
        if not self.is_detached:
            self.journal.touch(self)

    def record(self, key: str, phase: Phase, data: Any = None) -> Record:
        record = self.latest[key] = Record(key, phase, self.now(), data)
        self.records.append((*record,))
        self.touch()
        return record

    def notify(self, event: Event, details: Callable[..., RunEvent], **fields: Any) -> None:
        """Tell the project's handlers, once what they are told of is on disk."""
        if event in self.engine.toolbox.handlers and self.engine.tells_handlers:
            self.notices += ((event, details(ids.show(self.id), self.session.id, **fields)),)

    # A run is parked when all its strands wait. Whoever wakes a strand counts it as busy first,
    # so the count is never zero while work is only waiting for its turn on the event loop.

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.busy += 1
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self._strand_ended)
        return task

    async def suspend(self, until_resumed: asyncio.Future[None]) -> None:
        if not until_resumed.done():
            self._rest()
            await until_resumed
        else:
            self.busy -= 1

    def resume(self, suspended: asyncio.Future[None]) -> None:
        if not suspended.done():
            self.busy += 1
            suspended.set_result(None)

    async def wait(self, key: str, status: Status, until: float | None) -> None:
        woken = asyncio.get_running_loop().create_future()
        timer = self.engine.clock.call_at(until, lambda: self.wake(key)) if until else None
        self.waits[key] = Wait(woken, status, until, timer)
        await self.suspend(woken)

    def wake(self, key: str) -> None:
        """End the wait under this key, if there is one."""
        if self.status != "running":
            self.published = None  # A caller who asks now wants to know what comes of this.
        self.status, self.wake_at = "running", None
        self.touch()
        if wait := self.waits.pop(key, None):
            if wait.timer:
                wait.timer.cancel()
            self.resume(wait.woken)

    def detach(self) -> None:
        self.is_detached = True
        for wait in self.waits.values():
            if wait.timer:
                wait.timer.cancel()
        for task in self.tasks:
            task.cancel()

    def release(self) -> None:
        """Break its cycles, so that an ended run is freed at once and not by the collector."""
        del self.root.run, self.holders

    def seal(self) -> None:
        """For a run that has ended without ever waiting: put its row now, and hold little else until the commit.

        The next run then gets the same memory while it is still in the processor's cache, which saves a tenth.
        """
        self.journal.forget(self)
        self.sealed = self.checkpoint(self.journal)
        self.release()
        del self.root, self.frames, self.reading
        del self.input, self.entries, self.values, self.records, self.latest
        self.tasks = self.waits = self.attempts = _NOTHING

    def with_log(self) -> "Run":
        """An observer calls this before it reads `input`, `entries`, `values` or `records`."""
        if self.sealed and not hasattr(self, "entries"):
            log = StoredRun(self.sealed, [])
            self.input, self.entries, self.values, self.records = (
                log.values[0],
                [*log.entries],
                log.values,
                [*log.records],
            )
        return self

    def _strand_ended(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        self._rest()

    def _rest(self) -> None:
        self.busy -= 1
        if not self.busy and self.waits and not self.is_detached:
            statuses = {wait.status for wait in self.waits.values()}
            self.status = next(status for status in _MOST_PRESSING_FIRST if status in statuses)
            self.wake_at = min((wait.until for wait in self.waits.values() if wait.until), default=None)
            self.touch()

    def checkpoint(self, journal: Journal) -> RunRow:
        try:
            state = self._pack(journal)
        except TypeError as error:
            self._give_up_values(error)
            state = self._pack(journal)
        id, flow, name, status = self.id, self.trigger.flow.id, self.trigger.name, self.status
        session, last, version = self.session, self.root.last, self.graph.version
        kept, now, tokens, cost = int(session.is_kept), self.now(), self.tokens, self.cost
        row = _new_row(
            (id, flow, name, session.id, kept, status, version, now, self.wake_at, tokens, cost, state)
        )
        journal.put(row)
        output = self.values[last] if last else None
        result = self.checkpointed = Result(
            id, flow, name, session.id, status, self.replies, output, session.memory, self.error, self.reply
        )
        journal.after_commit(partial(publishing.committed, self, result, self.notices))
        self.notices = ()
        return row

    def _pack(self, journal: Journal) -> bytes:
        """An unfinished run moves what is new in its log to a row of its own, so that it is written only once."""
        entries, records, progress = self.entries, self.records, None
        if any(self.flushed):
            entries, records = entries[self.flushed[0] :], records[self.flushed[1] :]
        if self.status in UNFINISHED and (entries or records):
            journal.put(LogRow(self.id, sum(self.flushed), pack((entries, records))))
            self.flushed, entries, records = (len(self.entries), len(self.records)), [], []
        if self.status in _MAY_GO_ON:
            progress = self._progress()
        reply, last = self.reply and astuple(self.reply), self.root.last
        return pack((self.replies, self.session.memory, self.error, reply, last, progress, entries, records))

    def _give_up_values(self, error: TypeError) -> None:
        """Fail this run, and not the whole commit."""
        for position in range(max(self.flushed[0], 1), len(self.entries)):
            self.entries[position] = (*Entry(*self.entries[position])._replace(output=(None,), note=None),)
        self.detach()
        self.is_detached, self.root, self.frames = False, Frame(self, ""), {}
        del self.records[self.flushed[1] :]
        node = self.entries[-1][1].partition("/")[2]
        self.error = unstorable(error, node)
        self.status, self.waits = "failed", {}

    def _progress(self) -> dict[str, Any]:
        return {
            "frames": {frame.key: frame.snapshot() for frame in (self.root, *self.frames.values())},
            "turns": [] if self.session.is_kept else list(self.session.turns.values()),
            "waitsOn": self.waits_on and self.waits_on.id,
            **{name: getattr(self, name) for name in _PLAIN_PROGRESS},
        }

    @classmethod
    def restore(cls, engine: "Engine", stored: StoredRun, graph: Graph) -> "Run":
        row, result, progress = stored.row, stored.result, stored.progress
        trigger = engine.trigger(f"{row.flow}/{row.trigger}", graph)
        session = Conversation(engine, row.flow, "session", row.session)
        if row.kept:
            session.is_kept = True
        else:
            session.memory = result.memory
            for turn in progress["turns"]:
                session.append(turn)
        entries = [(*entry,) for entry in stored.entries]
        run = cls(
            engine,
            engine.journal,
            engine.clock.now,
            row.id,
            graph,
            trigger,
            session,
            stored.values[0],
            stored.entries[0].started,
            entries,
            stored.values,
        )
        run.flushed = stored.flushed
        run.records = [(*record,) for record in stored.records]
        run.latest = {record.key: record for record in stored.records}
        run.status, run.wake_at, run.tokens, run.cost = row.status, row.wake_at, row.tokens, row.cost
        run.replies, run.error, run.reply = result.replies, result.error, result.reply
        run.published = run.stored = result
        run.waits_on = graph.nodes.get(progress["waitsOn"])
        for name in _PLAIN_PROGRESS:
            setattr(run, name, progress[name])
        run.frames = Frame.restore(run, progress["frames"])
        run.root = run.frames.pop("")
        return run


_PLAIN_PROGRESS = (
    "has_named_session",
    "has_acted",
    "turns_at_end",
    "is_cancelled",
    "deadline",
    "reply_is_provisional",
    "failed_records",
    "recoveries",
)
