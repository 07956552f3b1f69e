"""Decides when each run is in memory and executing: by its session's queue, its timers, and recovery at start."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.config.problems import errors_in
from headrace.engine import crash_loops, ending, facts, ids, loop
from headrace.engine.admission import Admission, footprint, overloaded
from headrace.engine.clock import Timer, is_misdated
from headrace.engine.conversation import Conversation
from headrace.engine.effects import stopped
from headrace.engine.log import Result, StoredRun
from headrace.engine.restoring import restore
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
        """The actions that were in progress when a commit failed, by run id."""
        self._tasks = Tasks()
        self._reset()

    def _reset(self) -> None:
        self.live: dict[int, Run] = {}
        self.queues = SessionQueues()
        self.admission = Admission(self._engine.settings.limits.waiting_megabytes * limits.MIB)
        self._timers: dict[int, Timer] = {}
        self._dormant: dict[int, float | None] = {}
        """Stored runs that are first in their session and have not been loaded yet, with when they are due."""
        self._backlog: dict[str, OrderedDict[int, bool]] = {}
        """By flow, the stored runs that are due and wait for memory, each with whether a crash interrupted it."""
        self._is_loading_backlog = self._backlog_changed = False
        self._not_marked: set[int] = set()
        """Stored runs that wait for their turn, and whose status does not say `queued` yet."""

    async def load(self) -> None:
        self.register_stored(await self._engine.store.unfinished())

    def register_stored(self, stored: Iterable[Unfinished]) -> None:
        """Add stored runs to their sessions' queues, oldest first. `recover` then resumes them."""
        now = self._engine.clock.now()
        for row in stored:
            if row.place == OUT_OF_QUEUE:
                self.queues.add_unordered(row.session, row.id)
            else:
                self.queues.add(row.session, row.id, row.place)
            if self.queues[self.queues.session_of(row.id)][0] != row.id:
                if row.status == "running":
                    self._not_marked.add(row.id)
                continue
            if row.status in NEEDS_OPERATOR and row.place != OUT_OF_QUEUE:
                self.queues.blocked.add(row.session)
            if row.wake_at or row.status not in NEEDS_OPERATOR:
                self._dormant[row.id] = None if is_misdated(row.updated, now) else row.wake_at

    async def recover(self, *, after_crash: bool) -> None:
        """Resume interrupted runs, oldest first."""
        dormant, self._dormant = self._dormant, {}
        for run_id, due in dormant.items():
            if due and due > self._engine.clock.now():
                self._wake_later(run_id, due)
            else:
                self._add_to_backlog(run_id, was_interrupted=after_crash)
        for session in {self.queues.session_of(run_id) for run_id in self._not_marked}:
            self._mark_if_blocked(session)
        await self._load_backlog()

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
            self._start_executing(run)
            # It ended at once, before any other run could know its session.
            if run.has_ended and not run.stored:
                self.queues.remove(run.id)
                run.pack_and_free()
                return
        else:
            run.touch()
            if session in self.queues.blocked:
                run.mark_queued()
            if first in self._dormant:
                self._wake_later(first, self._dormant.pop(first) or 0)
        self._count(run)

    def launch(self, run: Run) -> None:
        """Start executing a run, if it is first in its session's queue."""
        session = run.session.key
        if run.is_launched or run.has_ended:
            return
        if run.has_yielded_session:
            self.queues.remove(run.id)
            run.place, run.has_yielded_session = self.queues.add(session, run.id, run.id), False
            run.touch()
        if self._is_first_in_queue(run):
            self.queues.blocked.discard(session)
            self._start_executing(run)

    def _is_first_in_queue(self, run: Run) -> bool:
        return self.queues[run.session.key][:1] == [run.id]

    def _start_executing(self, run: Run) -> None:
        run.mark_launched()
        if run.history and not run.verified_customer and run.history != run.session.id:
            run.session.author = run.history  # An erasure must still find the session when its runs are gone.
        if run.is_cancelled or run.error:
            loop.halt(run.root, stopped())
        if run.session.is_kept:
            run.touch()
            run.spawn(self._load_session_and_advance(run))
        elif run.graph.uses_customer_memory and run.customer:
            run.touch()
            run.spawn(self._load_facts_and_advance(run))
        else:
            loop.advance(run.root)

    async def change(self, run_id: int, action: Callable[[Run], None]) -> None:
        """Apply `action` to a run, loading it if necessary, and let it continue."""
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
        """After a run's commit: start its session's next run, or unload the run if it is parked."""
        if run.packed_row:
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
        if result.status in NEEDS_OPERATOR and not run.has_yielded_session:
            self.queues.blocked.add(session)
            self._mark_if_blocked(session)
        elif self._is_first_in_queue(run):
            self.queues.blocked.discard(session)
        is_parked = result is run.checkpointed and not run.busy and not run.journal.is_behind(run)
        if is_parked and (run.has_yielded_session or not run.is_due_soon):
            run.detach()
            self._drop(run)
            if run.has_yielded_session:
                self._leave_queue(run)
                self.queues.add_unordered(session, run.id)
            if run.wake_at:
                self._wake_later(run.id, run.wake_at)

    def _mark_if_blocked(self, session: ConversationKey) -> None:
        """Mark runs as `queued` if the run ahead of them needs an operator, so that their callers stop waiting."""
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
            self.launch(run)  # It may have become first in its queue meanwhile.

    @property
    def is_busy(self) -> bool:
        """Whether any run is executing, or about to."""
        return bool(self._tasks) or any(run.busy or run.has_ended for run in self.live.values())

    def abandon(self) -> None:
        """Drop everything from memory. The store holds what is needed to continue."""
        for timer in self._timers.values():
            timer.cancel()
        self._tasks.cancel()
        for run in self.live.values():
            run.detach()
            if run.attempts:
                self.salvaged[run.id] = run.attempts
        self._reset()

    def _count(self, run: Run) -> None:
        self.admission.add(
            run.id,
            run.session.key.flow,
            run.customer or run.session.id,
            footprint(run.input),
            run.stored_bytes,
        )

    def _drop(self, run: Run) -> None:
        self.live.pop(run.id, None)
        self.admission.remove(run.id)
        if self._backlog:
            self._tasks.spawn(self._load_backlog())

    def _leave_queue(self, run: Run) -> None:
        """Remove a run from its queue and wake the next.

        A command-line command wakes only the runs that it needs.
        """
        if run.id not in self.queues or not (next_id := self.queues.remove(run.id)):
            return
        if not self._engine.is_for_command or any(each in self.live for each in self.queues[run.session.key]):
            self._wake(next_id)
        else:
            self._dormant[next_id] = None

    async def _load_session_and_advance(self, run: Run) -> None:
        session = run.session
        async with self._engine.locks(*session.key):  # An operator may be clearing the session.
            await session.load()
        try:
            session.admit(run)
        except HeadraceError as error:
            # The refused run must see nothing of the real session.
            run.session = Conversation(self._engine, session.key, is_kept=True)
            ending.fail_without_running(run, error)
            return
        starts = run.trigger, run.graph.by_identity.get(session.waiting or "")
        if any(node and node.flow in run.graph.flows_reading_messages for node in starts):
            await session.load_turns()
        if session.bookmark:
            run.root.outputs = run.graph.under_present_names(session.bookmark.outputs) | run.root.outputs
        elif session.waiting_trigger == run.trigger.identity:
            if session.waiting and session.updated < self._engine.restored_at:
                run.due = session.updated  # The wait comes from a backup, and may have been answered since.
            run.root.outputs = run.graph.under_present_names(session.outputs) | run.root.outputs
        await self._load_facts_and_advance(run)

    async def _load_facts_and_advance(self, run: Run) -> None:
        if run.graph.uses_customer_memory:
            await facts.load(run)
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
            self._add_to_backlog(run_id, was_interrupted=False)
            self._tasks.spawn(self._load_backlog())

    async def _load_backlog(self) -> None:
        self._backlog_changed = True
        if self._is_loading_backlog:
            return
        self._is_loading_backlog = True
        try:
            while True:
                self._backlog_changed = False
                if runs := await self._fetch_what_fits():
                    await self._restart(runs)
                elif not self._backlog_changed:
                    return
        finally:
            self._is_loading_backlog = False

    def _add_to_backlog(self, run_id: int, *, was_interrupted: bool) -> None:
        flow = self.queues.session_of(run_id).flow
        self._backlog.setdefault(flow, OrderedDict()).setdefault(run_id, was_interrupted)

    async def _fetch_what_fits(self) -> list[Run]:
        runs: list[Run] = []
        for flow, waiting in list(self._backlog.items()):
            while waiting and (self.admission.has_room(flow) or not (runs or self._has_active_run(flow))):
                run_id, was_interrupted = waiting.popitem(last=False)
                if (
                    run_id in self.queues
                    and (run := await self._fetch_or_report(run_id))
                    and not run.is_launched
                ):
                    run.was_interrupted = was_interrupted
                    runs.append(run)
            if not waiting:
                self._backlog.pop(flow, None)
        return runs

    def _has_active_run(self, flow: str) -> bool:
        """Whether a run of this flow is executing.

        If none is, they may all be waiting for one in the backlog.
        """
        return any(run.is_launched and run.session.key.flow == flow for run in self.live.values())

    async def _restart(self, runs: list[Run]) -> None:
        await crash_loops.restart(self._engine, runs)

    async def _fetch_or_report(self, run_id: int) -> Run | None:
        try:
            return await self._fetch(run_id)
        except HeadraceError as error:
            log.error("Run %s cannot continue. %s", ids.show(run_id), error.message)
            return None

    async def _fetch(self, run_id: int) -> Run:
        engine = self._engine
        async with engine.locks("fetch", run_id):
            if run_id not in self.live:
                stored = await StoredRun.load(engine.store, run_id)
                if stored.progress is None:
                    raise HeadraceError("conflict", f"The run has ended: it is {stored.row.status}.")
                graph = await engine.versions.graph(stored.row.version)
                # For example, the package of a node type has been removed.
                if errors := errors_in(graph.problems):
                    raise HeadraceError("conflict", f"Its version of the flows no longer loads. {errors[0]}")
                run = self.live[run_id] = restore(engine, stored, graph)
                run.attempts = self.salvaged.pop(run_id, {})
                self._dormant.pop(run_id, None)
                self._not_marked.discard(run_id)
                if not run.has_ended:
                    self._count(run)
            return self.live[run_id]
