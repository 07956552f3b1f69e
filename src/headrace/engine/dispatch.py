"""Decides when each run is in memory and moving: its session's turn, its timers, and recovery at start."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from headrace import limits
from headrace.engine import ending, ids, loop
from headrace.engine.callers import is_settled, is_stored
from headrace.engine.clock import Timer
from headrace.engine.effects import stopped
from headrace.engine.log import Result, StoredRun
from headrace.engine.run import Run
from headrace.engine.store import NEEDS_OPERATOR, UNFINISHED, Unfinished
from headrace.errors import HeadraceError
from headrace.flow.problems import errors_in
from headrace.tasks import Tasks

if TYPE_CHECKING:
    from headrace.engine.core import Engine

log = logging.getLogger("headrace")
_SUSPECT_AFTER = 2
_SUSPECT_HEAD_START = 5


def overloaded() -> HeadraceError:
    return HeadraceError("overloaded", "Too many runs are waiting. Try again shortly.", transient=True)


class Dispatcher:
    short_wait = 60
    """A run that will wake within this many seconds stays in memory."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        self.live: dict[int, Run] = {}
        self._lines: dict[tuple[str, str], list[int]] = {}
        """The unfinished runs of each session, in arrival order. Only the first one moves."""
        self._blocked: set[tuple[str, str]] = set()
        self._timers: dict[int, Timer] = {}
        self._tasks = Tasks()
        self._dormant: dict[int, float | None] = {}
        """Runs that were unfinished at start and are not taken up yet, with when they are due."""
        self.salvaged: dict[int, dict[str, asyncio.Task[Any]]] = {}

    async def load(self) -> None:
        self.line_up(await self._engine.store.unfinished())

    def line_up(self, stored: Iterable[Unfinished]) -> None:
        """Note stored runs, oldest first, for `recover` to take up."""
        for row in stored:
            line = self._lines.setdefault((row.flow, row.session), [])
            line.append(row.id)
            if row.status in NEEDS_OPERATOR:
                self._blocked.add((row.flow, row.session))
            if len(line) == 1 and (row.wake_at or row.status not in NEEDS_OPERATOR):
                self._dormant[row.id] = row.wake_at

    async def recover(self, *, after_crash: bool) -> None:
        """Put interrupted runs back to work. One that keeps killing the process is set aside."""
        runs: list[Run] = []
        suspects: list[Run] = []
        dormant, self._dormant = self._dormant, {}
        for run_id, due in dormant.items():
            if due and due > self._engine.clock.now():
                self._wake_later(run_id, due)
            elif run := await self._fetch_or_report(run_id):
                run.wake("")
                if run.recoveries + after_crash > _SUSPECT_AFTER:
                    suspects.append(run)
                else:
                    run.recoveries += after_crash
                    runs.append(run)
        if after_crash:
            await self._engine.journal.commit()
        for run in runs:
            self.launch(run)
        for run in suspects:
            if run.recoveries >= limits.RECOVERIES:
                ending.set_aside(run)
        self._tasks.spawn(self._try_suspects([run for run in suspects if run.status in UNFINISHED]))

    def admit(self, run: Run) -> None:
        key = (run.trigger.flow.id, run.session.id)
        line = self._lines.get(key)
        if len(self.live) >= limits.ACTIVE_RUNS or (line and len(line) >= limits.SESSION_QUEUE):
            raise overloaded()
        self.live[run.id] = run
        if line is None:
            self._lines[key] = [run.id]
            self._set_moving(run)
            if run.status not in UNFINISHED and not run.stored:
                del self._lines[key]  # It has ended at once, in a session that nobody knows of yet.
                run.seal()
            return
        line.append(run.id)
        run.touch()
        if key in self._blocked:
            run.status = "queued"
        if line[0] in self._dormant:
            self._wake_later(line[0], self._dormant.pop(line[0]) or 0)

    def launch(self, run: Run) -> None:
        """Set a run moving, if it is its turn."""
        key = (run.trigger.flow.id, run.session.id)
        if not run.is_launched and run.status in UNFINISHED and self._lines[key][0] == run.id:
            self._blocked.discard(key)
            self._set_moving(run)

    def _set_moving(self, run: Run) -> None:
        run.is_launched = True
        run.status = "running"
        if run.is_cancelled or run.error:
            loop.halt(run.root, stopped())
        if run.session.is_kept:
            run.touch()
            run.spawn(self._load_session_and_advance(run))
        else:
            loop.advance(run.root)

    async def carry_out(self, order: Callable[..., Awaitable[Any]], *arguments: Any) -> Any:
        """Have an operator's order take effect where its run or conversation is, which here is this engine."""
        return await order(self._engine, *arguments)

    async def change(self, run_id: int, action: Callable[[Run], None]) -> None:
        """Act on a run wherever it is, and let it go on from there."""
        if run_id in self.live and self.live[run_id].status not in UNFINISHED:
            await self._engine.callers.expect(run_id, is_stored)
        was_live = run_id in self.live
        run = await self._fetch(run_id)
        try:
            action(run)
        except HeadraceError:
            if not was_live and not run.is_launched and not run.journal.is_behind(run):
                self.live.pop(run_id, None)
            raise
        self.launch(run)
        await run.journal.commit()

    def committed(self, run: Run, result: Result) -> None:
        """Let the next run have the session, or take a parked run out of memory."""
        if result.status not in UNFINISHED:
            del self.live[run.id]
            run.is_detached = True
            if not run.sealed:
                run.release()
                self._leave_line((result.flow, result.session_id), run.id)
            return
        key = (result.flow, result.session_id)
        if result.status in NEEDS_OPERATOR:
            self._blocked.add(key)
            for waiting in filter(None, map(self.live.get, self._lines[key][1:])):
                if waiting.status == "running":
                    waiting.status = "queued"
                    waiting.touch()
        elif self._lines[key][0] == run.id:
            self._blocked.discard(key)
        is_due_soon = (
            run.status == "running" and (run.wake_at or 0) < self._engine.clock.now() + self.short_wait
        )
        if result is run.checkpointed and not run.busy and not is_due_soon and not run.journal.is_behind(run):
            run.detach()
            del self.live[run.id]
            if run.wake_at:
                self._wake_later(run.id, run.wake_at)

    def has_runs(self, flow: str, session_id: str) -> bool:
        return (flow, session_id) in self._lines

    @property
    def is_busy(self) -> bool:
        """Whether any run is at work, or about to be."""
        return bool(self._tasks) or any(
            run.busy or run.status not in UNFINISHED for run in self.live.values()
        )

    def abandon(self) -> None:
        """Drop everything from memory. The store holds what is needed to go on."""
        for timer in self._timers.values():
            timer.cancel()
        self._tasks.cancel()
        for run in self.live.values():
            run.detach()
            if run.attempts:
                self.salvaged[run.id] = run.attempts
        self.live, self._lines, self._timers, self._blocked = {}, {}, {}, set()

    def _leave_line(self, key: tuple[str, str], run_id: int) -> None:
        if run_id in self._timers:
            self._timers.pop(run_id).cancel()
        line = self._lines[key]
        if line[0] != run_id:
            line.remove(run_id)
            return
        self._blocked.discard(key)
        if len(line) == 1:
            del self._lines[key]
        else:
            del line[0]
            self._wake(line[0])

    async def _load_session_and_advance(self, run: Run) -> None:
        session = run.session
        async with self._engine.locks(*session.key):  # It may be being cleared.
            await session.load()
        if run.graph.mentions_messages:
            await session.load_turns()
        if session.waiting_trigger == run.trigger.id:
            run.root.outputs = session.outputs | run.root.outputs
        loop.advance(run.root)

    async def _try_suspects(self, runs: list[Run]) -> None:
        """One at a time, so that the run which kills the process does not take others with it."""
        for run in runs:
            if run.is_launched or run.status not in UNFINISHED:
                continue
            run.recoveries += 1
            run.touch()
            await self._engine.journal.commit()
            settled = self._engine.callers.expect(run.id, is_settled)
            self.launch(run)
            with suppress(TimeoutError):
                await asyncio.wait_for(settled, _SUSPECT_HEAD_START)

    def _wake_later(self, run_id: int, when: float) -> None:
        if timer := self._timers.get(run_id):
            timer.cancel()
        self._timers[run_id] = self._engine.clock.call_at(when, lambda: self._wake(run_id))

    def _wake(self, run_id: int) -> None:
        async def fetch_and_launch() -> None:
            if run := await self._fetch_or_report(run_id):
                self.launch(run)

        self._timers.pop(run_id, None)
        if run_id in self.live:
            self.launch(self.live[run_id])
        else:
            self._tasks.spawn(fetch_and_launch())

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
            return self.live[run_id]
