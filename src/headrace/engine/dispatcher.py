"""Decides when each run is in memory and moving: its session's turn, its timers, and recovery at start."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.config.problems import errors_in
from headrace.engine import crash_loops, ending, ids, loop
from headrace.engine.admission import Admission, footprint, overloaded
from headrace.engine.clock import Timer, is_misdated
from headrace.engine.conversation import Conversation
from headrace.engine.effects import stopped
from headrace.engine.log import Result, StoredRun
from headrace.engine.result_waiters import is_stored
from headrace.engine.run import Run
from headrace.engine.session_queues import SessionQueues
from headrace.store.rows import NEEDS_OPERATOR, OUT_OF_QUEUE, ConversationKey, Unfinished

if TYPE_CHECKING:
    import asyncio

    from headrace.engine.core import Engine

log = logging.getLogger("headrace")


class Dispatcher:
    short_wait = 60
    """A run that will wake within this many seconds stays in memory."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.salvaged: dict[int, dict[str, asyncio.Task[Any]]] = {}
        """The actions that were under way when a commit failed, by their run."""
        self._tasks = Tasks()
        self._reset()

    def _reset(self) -> None:
        self.live: dict[int, Run] = {}
        self.queues = SessionQueues()
        self.admission = Admission(self._engine.settings.limits.waiting_megabytes * limits.MIB)
        self._timers: dict[int, Timer] = {}
        self._dormant: dict[int, float | None] = {}
        """Stored runs whose turn it is and that nothing has taken up yet, with when they are due."""
        self._backlog: dict[str, OrderedDict[int, bool]] = {}
        """By flow, the stored runs that are due and wait for room in memory, with whether a crash cut them off."""
        self._is_taking_up = self._has_news = False
        self._not_marked: set[int] = set()
        """Stored runs that wait for their turn, and whose status does not say `queued` yet."""

    async def load(self) -> None:
        self.line_up(await self._engine.store.unfinished())

    def line_up(self, stored: Iterable[Unfinished]) -> None:
        """Note stored runs, oldest first, for `recover` to take up."""
        now = self._engine.clock.now()
        for row in stored:
            if row.place == OUT_OF_QUEUE:
                self.queues.set_aside(row.session, row.id)
            else:
                self.queues.add(row.session, row.id, row.place)
            if self.queues[self.queues.session_of(row.id)][0] != row.id:
                if row.status == "running":
                    self._not_marked.add(row.id)
                continue
            if row.status in NEEDS_OPERATOR:
                self.queues.blocked.add(row.session)
            if row.wake_at or row.status not in NEEDS_OPERATOR:
                self._dormant[row.id] = None if is_misdated(row.updated, now) else row.wake_at

    async def recover(self, *, after_crash: bool) -> None:
        """Put interrupted runs back to work, oldest first."""
        dormant, self._dormant = self._dormant, {}
        for run_id, due in dormant.items():
            if due and due > self._engine.clock.now():
                self._wake_later(run_id, due)
            else:
                self._add_to_backlog(run_id, was_cut_off=after_crash)
        for session in {self.queues.session_of(run_id) for run_id in self._not_marked}:
            self._mark_if_blocked(session)
        await self._take_up_backlog()

    def require_room(self, run: Run) -> None:
        session = run.session.key
        if self.admission.is_crowded:
            self.admission.require_room(session.flow, run.customer or session.id)
        if run.session.is_kept and len(self.queues[session]) >= limits.SESSION_QUEUE:
            raise overloaded("session")

    def admit(self, run: Run) -> None:
        self.require_room(run)
        session = run.session.key
        self.live[run.id] = run
        run.place = self.queues.add(session, run.id, run.id)
        first = self.queues[session][0] if run.session.is_kept else run.id
        if first == run.id:
            self._set_moving(run)
            if run.has_ended and not run.stored:  # It has ended at once, before anyone knew of its session.
                self.queues.remove(run.id)
                run.seal()
                return
        else:
            run.touch()
            if session in self.queues.blocked:
                run.mark_queued()
            if first in self._dormant:
                self._wake_later(first, self._dormant.pop(first) or 0)
        self._count(run)

    def launch(self, run: Run) -> None:
        """Set a run moving, if it is its turn."""
        session = run.session.key
        if run.is_launched or run.has_ended:
            return
        if run.is_aside:
            self.queues.remove(run.id)
            run.place, run.is_aside = self.queues.add(session, run.id, run.id), False
            run.touch()
        if self._has_turn(run):
            self.queues.blocked.discard(session)
            self._set_moving(run)

    def _has_turn(self, run: Run) -> bool:
        return self.queues[run.session.key][:1] == [run.id]

    def _set_moving(self, run: Run) -> None:
        run.mark_launched()
        if run.history and not run.verified_customer and run.history != run.session.id:
            run.session.author = run.history  # An erasure must still find the session when its runs are gone.
        if run.is_cancelled or run.error:
            loop.halt(run.root, stopped())
        if run.session.is_kept:
            run.touch()
            run.spawn(self._load_session_and_advance(run))
        else:
            loop.advance(run.root)

    async def change(self, run_id: int, action: Callable[[Run], None]) -> None:
        """Act on a run wherever it is, and let it go on from there."""
        if run_id in self.live and self.live[run_id].has_ended:
            await self._engine.waiters.expect(run_id, is_stored)
        was_live = run_id in self.live
        run = await self._fetch(run_id)
        try:
            action(run)
        except HeadraceError:
            if not was_live and not run.is_launched and not run.journal.is_behind(run):
                self._drop(run)
            raise
        self.launch(run)
        await run.journal.commit()

    def committed(self, run: Run, result: Result) -> None:
        """Let the next run have the session, or take a parked run out of memory."""
        if run.sealed:
            del self.live[run.id]
            run.is_detached = True
            return
        session = run.session.key
        if result.has_ended:
            self._drop(run)
            run.is_detached = True
            run.release()
            self._leave_queue(run)
            if timer := self._timers.pop(run.id, None):
                timer.cancel()
            return
        self.admission.set_log_size(run.id, run.stored_bytes)
        if result.status in NEEDS_OPERATOR:
            self.queues.blocked.add(session)
            self._mark_if_blocked(session)
        elif self._has_turn(run):
            self.queues.blocked.discard(session)
        is_at_rest = result is run.checkpointed and not run.busy and not run.journal.is_behind(run)
        if is_at_rest and (run.is_aside or not run.is_due_soon):
            run.detach()
            self._drop(run)
            if run.is_aside:
                self._leave_queue(run)
                self.queues.set_aside(session, run.id)
            if run.wake_at:
                self._wake_later(run.id, run.wake_at)

    def _mark_if_blocked(self, session: ConversationKey) -> None:
        """Tell the callers of the runs behind one that needs an operator that they need not wait."""
        for run_id in self.queues[session][1:] if session in self.queues.blocked else ():
            if run_id in self.live:
                self.live[run_id].mark_queued()
            elif run_id in self._not_marked:
                self._not_marked.discard(run_id)
                self._tasks.spawn(self._fetch_and_mark(run_id))

    async def _fetch_and_mark(self, run_id: int) -> None:
        if run_id in self.queues and (run := await self._fetch_or_report(run_id)):
            if run.session.key in self.queues.blocked:
                run.mark_queued()
            self.launch(run)  # Its turn may have come meanwhile.

    @property
    def is_busy(self) -> bool:
        """Whether any run is at work, or about to be."""
        return bool(self._tasks) or any(run.busy or run.has_ended for run in self.live.values())

    def abandon(self) -> None:
        """Drop everything from memory. The store holds what is needed to go on."""
        for timer in self._timers.values():
            timer.cancel()
        self._tasks.cancel()
        for run in self.live.values():
            run.detach()
            if run.attempts:
                self.salvaged[run.id] = run.attempts
        self._reset()

    def _count(self, run: Run) -> None:
        self.admission.add(run.id, run.session.key.flow, run.customer or run.session.id, footprint(run.input))
        self.admission.set_log_size(run.id, run.stored_bytes)

    def _drop(self, run: Run) -> None:
        self.live.pop(run.id, None)
        self.admission.remove(run.id)
        if self._backlog:
            self._tasks.spawn(self._take_up_backlog())

    def _leave_queue(self, run: Run) -> None:
        """A command that opens the project by itself moves only the runs that it was asked about."""
        if run.id not in self.queues or not (next_id := self.queues.remove(run.id)):
            return
        if not self._engine.is_for_command or any(each in self.live for each in self.queues[run.session.key]):
            self._wake(next_id)
        else:
            self._dormant[next_id] = None

    async def _load_session_and_advance(self, run: Run) -> None:
        session = run.session
        async with self._engine.locks(*session.key):  # It may be being cleared.
            await session.load()
        try:
            session.admit(run)
        except HeadraceError as error:
            run.session = Conversation(self._engine, session.key, is_kept=True)  # It holds nothing of theirs.
            ending.set_aside(run, error)
            return
        starts = run.trigger, run.graph.by_identity.get(session.waiting or "")
        if any(node and node.flow in run.graph.flows_reading_messages for node in starts):
            await session.load_turns()
        if session.waiting_trigger == run.trigger.identity:
            if session.waiting and session.updated < self._engine.restored_at:
                run.due = session.updated  # The wait comes from a backup, and may have been answered since.
            run.root.outputs = run.graph.under_present_names(session.outputs) | run.root.outputs
        loop.advance(run.root)

    def _wake_later(self, run_id: int, when: float) -> None:
        if timer := self._timers.get(run_id):
            timer.cancel()
        self._timers[run_id] = self._engine.clock.call_at(when, lambda: self._wake(run_id))

    def _wake(self, run_id: int) -> None:
        self._timers.pop(run_id, None)
        if run_id in self.live:
            self.launch(self.live[run_id])
        elif run_id in self.queues:
            self._add_to_backlog(run_id, was_cut_off=False)
            self._tasks.spawn(self._take_up_backlog())

    async def _take_up_backlog(self) -> None:
        self._has_news = True
        if self._is_taking_up:
            return
        self._is_taking_up = True
        try:
            while True:
                self._has_news = False
                if runs := await self._fetch_what_fits():
                    await self._restart(runs)
                elif not self._has_news:
                    return
        finally:
            self._is_taking_up = False

    def _add_to_backlog(self, run_id: int, *, was_cut_off: bool) -> None:
        flow = self.queues.session_of(run_id).flow
        self._backlog.setdefault(flow, OrderedDict()).setdefault(run_id, was_cut_off)

    async def _fetch_what_fits(self) -> list[Run]:
        runs: list[Run] = []
        for flow, waiting in list(self._backlog.items()):
            while waiting and (self.admission.has_room(flow) or not (runs or self._will_make_room(flow))):
                run_id, was_cut_off = waiting.popitem(last=False)
                if (
                    run_id in self.queues
                    and (run := await self._fetch_or_report(run_id))
                    and not run.is_launched
                ):
                    run.was_cut_off = was_cut_off
                    runs.append(run)
            if not waiting:
                self._backlog.pop(flow, None)
        return runs

    def _will_make_room(self, flow: str) -> bool:
        """The flow's runs in memory may all be waiting for one that is in the backlog."""
        return any(run.is_launched and run.session.key.flow == flow for run in self.live.values())

    async def _restart(self, runs: list[Run]) -> None:
        await crash_loops.restart(self._engine, runs)

    async def _fetch_or_report(self, run_id: int) -> Run | None:
        try:
            return await self._fetch(run_id)
        except HeadraceError as error:
            log.error("Run %s cannot go on. %s", ids.show(run_id), error.message)
            return None

    async def _fetch(self, run_id: int) -> Run:
        engine = self._engine
        async with engine.locks("fetch", run_id):
            if run_id not in self.live:
                stored = await StoredRun.load(engine.store, run_id)
                if stored.progress is None:
                    raise HeadraceError("conflict", f"The run has ended: it is {stored.row.status}.")
                graph = await engine.versions.graph(stored.row.version)
                if errors := errors_in(graph.problems):  # Such as a node type whose package has been removed.
                    raise HeadraceError("conflict", f"Its version of the flows no longer loads. {errors[0]}")
                run = self.live[run_id] = Run.restore(engine, stored, graph)
                run.attempts = self.salvaged.pop(run_id, {})
                self._dormant.pop(run_id, None)
                self._not_marked.discard(run_id)
                if not run.has_ended:
                    self._count(run)
            return self.live[run_id]
