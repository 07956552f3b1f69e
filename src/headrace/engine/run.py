"""One run in memory, and how it is written to the journal."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from msgspec import Struct
from msgspec.structs import astuple

from headrace.common.values import pack
from headrace.engine import ending, ids, publishing
from headrace.engine.chats import Chat, Citation
from headrace.engine.clock import Timer
from headrace.engine.conversation import Conversation
from headrace.engine.frame import Frame
from headrace.engine.incoming import has_message
from headrace.engine.journal import Journal
from headrace.engine.log import Entry, Phase, Record, Reply, Result, StoredRun, unstorable
from headrace.engine.run_lock import RunLock
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode
from headrace.store.memories import FactRow
from headrace.store.rows import OUT_OF_QUEUE, UNFINISHED, LogRow, RunRow, Status
from headrace.store.tables import Row
from headrace.tools.events import Event, RunEvent

if TYPE_CHECKING:
    from headrace.engine.core import Engine
    from headrace.engine.speech import Notice
    from headrace.engine.trigger import AnyTrigger

Listener = Callable[[dict[str, Any]], None]
_NOTHING: Any = MappingProxyType({})
_NONE: Any = ()
_NO_FRAME = Frame(cast("Run", None), "")
_new_row: Callable[[Row], RunRow] = partial(tuple.__new__, RunRow)
"""Builds a row several times as fast as the named tuple's own constructor."""
_MAY_CONTINUE = UNFINISHED | {"failed"}
_STATUS_PRIORITY: tuple[Status, ...] = ("confirmation", "uncertain", "approval", "handover", "running")


class Wait(NamedTuple):
    woken: asyncio.Future[None]
    status: Status
    until: float | None
    timer: Timer | None
    yields_session: bool


class OrphanedAction(NamedTuple):
    """An action that was attempted before a failure after which the run continued."""

    position: int
    """The index of the action's first record in the run's records."""
    item: str
    """The batch item in which the failure happened. Other items are not affected."""
    is_of_failed_step: bool
    """If False, an earlier step on the path took the action, and only a model is kept from repeating it."""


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
    verified_customer: str | None = None
    named_customer: str | None = None
    """The id of its session or history, which stands for the customer if none is verified."""
    history: str | None = None
    listener: Listener | None = None
    deadline: float | None = None
    """After this time the run starts no effect."""
    is_public: bool = False
    """The run's caller is anonymous, and is not on this machine."""
    due: float | None = None
    """When the run's event happened, if that was before its arrival, as for a missed tick of a schedule."""
    chat: Chat | None = None
    """Where its messages go, if it came from a channel."""
    place: int = 0
    root: Frame = cast(Frame, None)
    frames: dict[str, Frame] = {}
    records: list[tuple[str, Phase, float, Any]] = []
    latest: dict[str, Record] = {}

    status: Status = "running"
    """Changed only by this class's own methods."""
    has_ended: bool = False
    replies: list[str] = []
    """What the run has said to the user. The list is replaced, and never changed in place."""
    reply_is_provisional: bool = False
    citations: Sequence[Citation] = ()
    """Those of the provisional reply."""
    owed_notice: "Notice | None" = None
    """What a chat's customer is told at the end, unless the flow says something first."""
    reply: Reply | None = None
    waits_on: AnyNode | None = None
    error: dict[str, Any] | None = None
    failed_records: tuple[str, ...] = ()
    """The effects that failed the run, which a retry tries again."""
    orphaned_actions: tuple[OrphanedAction, ...] = ()
    held_requests: Sequence[str] = ()
    """The notes in its session of the approvals that it has passed. They are removed when it ends."""
    has_acted: bool = False
    """An effect that must not be repeated has happened, or may have."""
    turns_at_end: int = 0
    """The number of turns in the conversation when the run failed."""
    has_yielded_session: bool = False
    """The run waits for staff or a later message, so it leaves its session's queue until it wakes."""
    has_ended_turn: bool = False
    """The run has yielded its session before, so later turns may have advanced the conversation."""
    is_cancelled: bool = False
    is_disqualified: bool = False
    wake_at: float | None = None
    tokens: int = 0
    cost: float = 0.0
    unpriced: int = 0
    cached: int = 0
    saved: float = 0.0
    recoveries: int = 0
    """How many restarts there have been since the run's steps last made progress."""
    interruptions: int = 0
    """How many restarts have interrupted the run's calls since one last returned."""
    was_alone: bool = False
    """The run's latest call was the only suspect call in progress. See `crash_loops`."""

    # The fields below are never stored.
    is_launched: bool = False
    facts: Mapping[str, FactRow] = _NOTHING
    """Its customer's, as last read, if the project uses them."""
    has_routed: bool = False
    """The run has chosen among edges, so not every input leads to its next steps."""
    has_model_answered: bool = False
    keeps_wait: bool = False
    """The run has not taken the conversation's turn, which therefore waits where it did."""
    first_rows: list[Row] = _NONE
    """Rows that commit together with the run's first checkpoint."""
    was_interrupted: bool = False
    """The run was loaded after a crash."""
    is_detached: bool = False
    """The run has been unloaded, so this object must not change anything any more."""
    busy: int = 0
    """How many of the run's tasks are executing, as opposed to waiting for time or a person."""
    tasks: dict[asyncio.Task[Any], None] = {}
    waits: dict[str, Wait] = {}
    run_locks: dict[Hashable, RunLock] = {}
    attempts: dict[str, asyncio.Task[Any]] = {}
    """Unrepeatable calls, whose outcome must survive even a failed commit."""
    cancellable_calls: dict[str, asyncio.Timeout] = {}
    """The timeouts of read-only calls in progress, which cancelling the run interrupts."""
    waiting_for_slots: dict[str, asyncio.Timeout] = {}
    before_parking: list[Callable[[], None]] = []
    """Called when the whole run starts to wait for an operator, or for a long time."""
    pending_events: publishing.PendingEvents = ()
    handler_task: asyncio.Task[None] | None = None
    published: Result | None = None
    """What callers may know of the run: its latest commit whose event handlers have finished."""
    checkpointed: Result | None = None
    """The run as of its latest checkpoint, which may not be on disk yet."""
    stored: Result | None = None
    """The run as of its latest commit."""
    packed_row: RunRow | None = None
    flushed: tuple[int, int] = (0, 0)
    """How many entries and records are in log rows."""
    stored_bytes: int = 0

    def __post_init__(self) -> None:
        self.root = Frame(self, "")

    @property
    def customer(self) -> str | None:
        """Whom the run is for. A conversation that nobody named uses its session's id."""
        session = self.session
        return self.verified_customer or self.named_customer or (session.id if session.is_kept else None)

    @property
    def is_guest(self) -> bool:
        """Whether the run's caller is unauthenticated, and so may name any id."""
        return self.verified_customer is None and self.trigger.is_open

    @property
    def is_chat_turn(self) -> bool:
        """Whether a person has written to it, and may write again while it waits."""
        trigger = self.trigger
        if trigger.is_unattended:
            return False
        is_answered = trigger.may_answer and has_message(trigger.body(self.input))
        return trigger.is_chat or self.history is not None or is_answered

    @property
    def unsettled(self) -> list[Record]:
        """The run's actions whose outcome is unknown."""
        return [record for record in self.latest.values() if record.phase == "unknown"]

    @property
    def is_due_soon(self) -> bool:
        """Whether the run wakes soon enough to stay in memory, and so to keep its lock on a history."""
        return (
            self.status == "running" and (self.wake_at or 0) < self.now() + self.engine.dispatcher.short_wait
        )

    def mark_queued(self) -> None:
        """Mark that the run waits behind one that needs an operator."""
        if self.status == "running" and not self.is_launched:
            self.status = "queued"
            self.touch()

    def mark_launched(self) -> None:
        self.is_launched, self.status = True, "running"

    def end(self, status: Status) -> None:
        self.status, self.has_ended, self.wake_at = status, True, None
        self.touch()

    def reopen(self) -> None:
        """Make a failed run continue from the step that failed, and try again what failed there."""
        for key in dict.fromkeys(self.failed_records):
            if (record := self.latest[key]).phase != "failed":
                continue
            # Format 2 of the database stored an unknown outcome as a failure.
            if record.data.get("code") == "outcome_unknown":
                self.record(key, "unknown", {"message": record.data["message"], "once": None, "blames": None})
            else:
                self.record(key, "cleared", record.data.get("resume"))
        self.status, self.has_ended, self.published = "running", False, None
        self.error, self.failed_records, self.recoveries, self.interruptions = None, (), 0, 0

    def note_progress(self) -> None:
        """Note that the run's steps reached a call or a wait, so they are not what kills the process."""
        if self.recoveries:
            self.recoveries = 0
            self.touch()

    def forget_crashes(self) -> None:
        """Reset the crash counts at a clean shutdown, which shows that this run does not crash the process."""
        if self.recoveries or self.interruptions:
            self.recoveries = self.interruptions = 0
            self.touch()

    def touch(self) -> None:
        if not self.is_detached:
            self.journal.touch(self)

    def record(self, key: str, phase: Phase, data: Any = None) -> Record:
        record = self.latest[key] = Record(key, phase, self.now(), data)
        self.records.append((*record,))
        self.touch()
        return record

    def notify(self, event: Event, details: Callable[..., RunEvent], **fields: Any) -> None:
        """Queue an event for the project's handlers. They are called once the change is on disk."""
        if event in self.engine.toolbox.handlers and self.engine.reaches_people:
            self.pending_events += ((event, details(ids.show(self.id), self.session.id, **fields)),)

    # A run is parked when all its tasks wait. Code that wakes a task counts it as busy first, so the count is
    # never zero while a task is only waiting to be scheduled on the event loop.

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self.busy += 1
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self._on_task_done)
        return task

    async def suspend(self, until_resumed: asyncio.Future[None]) -> None:
        if not until_resumed.done():
            self._on_task_idle()
            await until_resumed
        else:
            self.busy -= 1

    def resume(self, suspended: asyncio.Future[None]) -> None:
        if not suspended.done():
            self.busy += 1
            suspended.set_result(None)

    async def wait(
        self, key: str, status: Status, until: float | None, *, yields_session: bool = False
    ) -> None:
        woken = asyncio.get_running_loop().create_future()
        timer = self.engine.clock.call_at(until, lambda: self.wake(key)) if until else None
        self.waits[key] = Wait(woken, status, until, timer, yields_session)
        self.note_progress()
        await self.suspend(woken)

    def wake(self, key: str) -> None:
        """End the wait under this key, if there is one."""
        if self.status != "running":
            self.published = None  # A caller who asks now must wait for the next result.
        self.status, self.wake_at = "running", None
        # A run that is still in memory has not left its queue yet.
        self.has_yielded_session &= not self.is_launched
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
        """Break its reference cycles, so that an ended or refused run is freed at once and not by the collector."""
        self.root.ready.clear()
        self.root, self.run_locks = _NO_FRAME, _NOTHING

    def pack_and_free(self) -> None:
        """Write the row of a run that ended without ever waiting, and free its log before the commit.

        The next run then reuses that memory while it is still in the processor's cache, which saves a tenth
        of the time.
        """
        self.journal.forget(self)
        self.packed_row = self.checkpoint(self.journal)
        self.release()
        self.entries = self.values = self.records = self.before_parking = _NONE
        self.frames = self.latest = self.tasks = self.waits = self.attempts = _NOTHING
        self.cancellable_calls = self.waiting_for_slots = _NOTHING

    def with_log(self) -> "Run":
        """An observer calls this before it reads `entries`, `values` or `records`."""
        if self.packed_row and not self.entries:
            log = StoredRun(self.packed_row, [])
            self.entries, self.values, self.records = [*log.entries], log.values, [*log.records]
        return self

    def _on_task_done(self, task: asyncio.Task[Any]) -> None:
        del self.tasks[task]
        self._on_task_idle()

    def _on_task_idle(self) -> None:
        self.busy -= 1
        if not self.busy and self.waits and not self.is_detached:
            statuses = {wait.status for wait in self.waits.values()}
            self.status = next(status for status in _STATUS_PRIORITY if status in statuses)
            self.wake_at = min((wait.until for wait in self.waits.values() if wait.until), default=None)
            self.has_yielded_session = self.session.is_kept and all(
                wait.yields_session for wait in self.waits.values()
            )
            if self.has_yielded_session:
                ending.end_turn(self)
            for callback in self.before_parking if self.has_yielded_session or not self.is_due_soon else ():
                callback()
            self.touch()

    def checkpoint(self, journal: Journal) -> RunRow:
        try:
            state = self._pack(journal)
        except TypeError as error:
            self._drop_unstorable_values(error)
            state = self._pack(journal)
        id, flow, name, status = self.id, self.trigger.flow.id, self.trigger.name, self.status
        session, last, customer, has_ended = self.session, self.root.last, self.customer, self.has_ended
        _, flow_identity, _, session_id = session.key
        place = OUT_OF_QUEUE if self.has_yielded_session else None if self.place == id else self.place
        # fmt: off
        row = _new_row((
            id, flow, name, session_id, int(session.is_kept), status, self.graph.version, self.now(), self.wake_at,
            self.tokens, self.cost, self.unpriced, self.cached, self.saved, int(has_ended), place, flow_identity,
            customer, self.verified_customer, self.history, state,
        ))
        journal.put(row)
        while self.first_rows:
            journal.put(self.first_rows.pop())
        output = self.values[last] if last else None
        result = self.checkpointed = Result(
            id, flow, name, session_id, status, self.replies, output, session.memory, self.error, self.reply,
            has_ended, customer,
        )
        # fmt: on
        journal.after_commit(partial(publishing.committed, self, result, self.pending_events))
        self.pending_events = ()
        return row

    def _pack(self, journal: Journal) -> bytes:
        """Pack the run's state.

        An unfinished run writes new log entries to their own row, so each is written once.
        """
        entries, records, progress = self.entries, self.records, None
        if any(self.flushed):
            entries, records = entries[self.flushed[0] :], records[self.flushed[1] :]
        if not self.has_ended and (entries or records):
            journal.put(row := LogRow(self.id, sum(self.flushed), pack((entries, records))))
            self.stored_bytes += len(row.entries)
            self.flushed, entries, records = (len(self.entries), len(self.records)), [], []
        if self.status in _MAY_CONTINUE:
            progress = self._progress()
        reply, last = self.reply and astuple(self.reply), self.root.last
        return pack((self.replies, self.session.memory, self.error, reply, last, progress, entries, records))

    def _drop_unstorable_values(self, error: TypeError) -> None:
        """Drop values that cannot be packed and fail this run, so that the whole commit does not fail."""
        for position in range(max(self.flushed[0], 1), len(self.entries)):
            self.entries[position] = (*Entry(*self.entries[position])._replace(output=(None,), note=None),)
        self.detach()
        self.is_detached, self.root, self.frames = False, Frame(self, ""), {}
        del self.records[self.flushed[1] :]
        node = self.entries[-1][1].partition("/")[2]
        self.error = unstorable(error, node)
        self.status, self.has_ended, self.waits = "failed", True, {}

    def _progress(self) -> dict[str, Any]:
        return {
            "frames": {frame.key: frame.snapshot() for frame in (self.root, *self.frames.values())},
            "turns": [] if self.session.is_kept else list(self.session.turns.values()),
            "bookmark": self.session.stored_bookmark(),
            "waitsOn": self.waits_on and self.waits_on.id,
            **{name: getattr(self, name) for name in PLAIN_PROGRESS},
            "orphaned_actions": [[*each] for each in self.orphaned_actions],
        }


def interrupt(timeouts: dict[str, asyncio.Timeout]) -> None:
    for timeout in timeouts.values():
        if not timeout.expired():
            timeout.reschedule(0)


PLAIN_PROGRESS = (
    "has_named_session",
    "has_acted",
    "turns_at_end",
    "is_cancelled",
    "deadline",
    "reply_is_provisional",
    "failed_records",
    "recoveries",
    "interruptions",
    "was_alone",
    "is_public",
    "due",
    "has_ended_turn",
    "citations",
    "owed_notice",
    "held_requests",
)
