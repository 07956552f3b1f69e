"""Decides when the cached readings become a snapshot, and tracks the run that each snapshot starts."""

import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import ids, operator
from headrace.engine.clock import Timer, iso
from headrace.engine.core import Engine
from headrace.engine.log import Entry, Result
from headrace.engine.result_waiters import is_stored
from headrace.engine.run import Run
from headrace.integrations.mqtt.readings import Readings

log = logging.getLogger("headrace")
NEXT_SNAPSHOT_FLAG = "agentstate"
_NEXT_SNAPSHOT_VALUES = ("recieved", "received")
_SCOPE = "cycles"
_FAILURE_PORTS = frozenset({"error", "stale", "rejected", "expired"})
"""A run that takes one of these ports may never reach the script that asks for the next snapshot."""
_GATHER_SECONDS = 0.2
"""Readings that arrive within this time go in one snapshot, and at QoS 0 in one commit."""
_POLL_SECONDS = 1
_GRACE_SECONDS = 10
_RECONNECT_SECONDS = 2


@dataclass(frozen=True)
class CycleTiming:
    initial_delay: float
    every: float
    max_age: float
    silence: float | None
    """After this long without a snapshot, one is taken even if there are no readings."""
    is_scripted: bool
    """Whether a script in the flow asks for each next snapshot, by setting the flow variable `agentstate`."""


@dataclass(frozen=True)
class Progress:
    """The stored state of a cycle. The field names are the stored keys."""

    first_heard: float | None = None
    last_snapshot: float | None = None
    run: int | None = None
    session: str = ""
    goes_on: bool = False
    """True if the next snapshot is taken without a script asking for it."""


class _ProcessStart:
    """The time at which this process first ran a state cycle."""

    def __init__(self, engine: Engine) -> None:
        self.at = engine.clock.now()

    async def close(self) -> None: ...


class StateCycle:
    def __init__(
        self,
        engine: Engine,
        node: str,
        flow: str,
        timing: CycleTiming,
        begin: Callable[[Readings, float], Run],
    ) -> None:
        self._engine = engine
        self._node = node
        self._flow = flow
        self._timing = timing
        self._begin = begin
        self.readings = Readings(engine, node, self._gather)
        self.progress = Progress(**engine.state.get(_SCOPE, node, {}))
        self._process_start = engine.service(_ProcessStart)
        self._is_live = False
        self._is_gathering = False
        self._timer: Timer | None = None
        self._due: float | None = None

    def start(self) -> None:
        self._is_live = True
        self._engine.observers.append(self._on_commit)
        if self.progress.run and not self._engine.is_unfinished(self.progress.run):
            self._engine.background(self._check_run(self.progress.run))
        self._wake_at(self._engine.clock.now())

    def stop(self) -> None:
        self.readings.store()
        self._is_live = False
        self._engine.observers.remove(self._on_commit)
        self._wake_at(None)

    def status(self) -> dict[str, Any]:
        readings, progress = self.readings, self.progress
        return {
            "node": self._engine.graph.by_identity[self._node].id,
            "topics": len(readings.stored.keys() | readings.arrived.keys()),
            "dropped": readings.dropped,
            "lastSnapshot": progress.last_snapshot and iso(progress.last_snapshot),
            "runId": progress.run and ids.show(progress.run),
        }

    def _gather(self) -> None:
        if not self._is_gathering:
            now = self._engine.clock.now()
            if self.progress.first_heard is None:
                self._update_progress(first_heard=now)
            self._is_gathering = True
            self._wake_at(min(now + _GATHER_SECONDS, self._due or float("inf")))

    def _on_commit(self, run: Run, result: Result) -> None:
        if run.id == self.progress.run and result.has_ended:
            entries = map(Entry._make, run.with_log().entries)
            took_failure_port = any(entry.port in _FAILURE_PORTS and not entry.frame for entry in entries)
            self._ended(went_well=result.status == "completed" and not took_failure_port)
        elif self._is_asked() and not self.progress.run and not self._is_gathering:
            self._tick()

    def _ended(self, *, went_well: bool) -> None:
        self._update_progress(run=None, goes_on=not (went_well and self._timing.is_scripted))
        self._tick()

    def _tick(self) -> None:
        self._is_gathering = False
        self.readings.store()
        self._wake_at(self._advance(self._engine.clock.now()))

    def _advance(self, now: float) -> float | None:
        """Take a snapshot if one is due.

        Returns when to check again, or None if only a new reading can make one due.
        """
        self._follow_clock(now)
        timing, progress, last = self._timing, self.progress, self.progress.last_snapshot
        if progress.first_heard is None:
            return None
        if last is None:
            due = progress.first_heard + timing.initial_delay
            return due if now < due else self._snapshot(now) if self.readings.stored else None
        if progress.run:
            if now < last + timing.max_age + _GRACE_SECONDS:
                return last + timing.max_age + _GRACE_SECONDS
            self._engine.background(self._check_run(progress.run))
            return now + _GRACE_SECONDS
        if not self._is_asked():
            if timing.is_scripted and not progress.goes_on:
                return now + _POLL_SECONDS
            if now < last + timing.every:
                return last + timing.every
            if timing.is_scripted:
                self._engine.state.set(f"flow:{self._flow}", NEXT_SNAPSHOT_FLAG, "received")
        if not self.readings.stored:
            if timing.silence is None:
                return None
            if now < last + timing.silence:
                return last + timing.silence
        return self._snapshot(now)

    def _follow_clock(self, now: float) -> None:
        """After the clock has been set back, move stored times that lie in the future to now."""
        self._process_start.at = min(self._process_start.at, now)
        if (self.progress.first_heard or 0) > now:
            self._update_progress(first_heard=now)
        if (self.progress.last_snapshot or 0) > now:
            self._update_progress(last_snapshot=now)

    def _snapshot(self, now: float) -> float | None:
        opened, first_heard = self._process_start.at, self.progress.first_heard or now
        newest = max((at for _, at in self.readings.stored.values() if at), default=None)
        if first_heard < opened and (newest or 0) < opened:  # No reading has arrived since the restart.
            if opened <= now < opened + _RECONNECT_SECONDS:
                return opened + _RECONNECT_SECONDS
            if newest and newest < opened - self._timing.max_age and self._timing.silence is None:
                return None
        was_asked = self.progress.last_snapshot is not None and self._is_asked()
        if was_asked:  # Clear the flag before the run begins, because its first steps may set it again.
            self._engine.state.set(f"flow:{self._flow}", NEXT_SNAPSHOT_FLAG, "")
        try:
            run = self._begin(self.readings, now)
        except HeadraceError as error:
            log.warning("%s cannot start a run yet. %s", self._node, error.message)
            self._update_progress(goes_on=True)
            return now + _POLL_SECONDS
        self._update_progress(last_snapshot=now, run=run.id, session=run.session.id, goes_on=False)
        return now + self._timing.max_age + _GRACE_SECONDS

    async def _check_run(self, run_id: int) -> None:
        """Look up how a run ended if its end was not observed.

        Cancel a run that is stuck and too old to start effects.
        """
        engine, status, has_ended = self._engine, "failed", True
        with suppress(HeadraceError):
            result = await engine.result(run_id, is_stored)
            status, has_ended = result.status, result.has_ended
        if not has_ended:
            run = engine.dispatcher.live.get(run_id)
            # A run in a delay is not cancelled, because the author may use the delay to space the cycles.
            if status != "running" or (run and run.busy):
                with suppress(HeadraceError):
                    await operator.cancel(engine, run_id)
        elif self._is_live and self.progress.run == run_id:
            self._ended(went_well=status == "completed")

    def _is_asked(self) -> bool:
        return self._engine.state.get(f"flow:{self._flow}", NEXT_SNAPSHOT_FLAG) in _NEXT_SNAPSHOT_VALUES

    def _update_progress(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        self._engine.state.set(_SCOPE, self._node, asdict(self.progress))

    def _wake_at(self, when: float | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._due = when if self._is_live else None
        self._timer = None if self._due is None else self._engine.clock.call_at(self._due, self._tick)
