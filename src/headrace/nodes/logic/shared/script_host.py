"""The life of one node's script: its start-up code, its timers, and accepting what each turn wants done."""

import logging
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from headrace.common.errors import HeadraceError
from headrace.script.sandbox.instance import InvocationResult, ScriptFailure
from headrace.script.sandbox.program import Invocation, Program

if TYPE_CHECKING:
    from headrace.engine.clock import Timer
    from headrace.engine.core import Engine

log = logging.getLogger("headrace.function")
MOST_TIMERS = 10_000
_LEVELS = logging.getLevelNamesMapping()


class Owner(Protocol):
    id: str

    def program(self, engine: "Engine") -> Program: ...
    def send_unasked(
        self, engine: "Engine", sends: list[tuple[int, Any]], faults: list[ScriptFailure]
    ) -> None: ...
    def is_live(self, engine: "Engine") -> bool: ...


class Host:
    """A timeout that a message sets belongs to that message's run. All other timers are kept here, in memory."""

    is_ready = False
    is_stopped = False
    start_up_error: HeadraceError | None = None

    def __init__(self, owner: Owner, engine: "Engine") -> None:
        self._owner = owner
        self._engine = engine
        self.state = engine.state
        self.timers_scope = f"timers:{owner.id}"
        """Holds the run that waits for each timeout, so that any turn can clear it."""
        self._program = owner.program(engine)
        self._timers: dict[int, Timer] = {}
        self.when_ready: list[Callable[[], None]] = []

    @property
    def program(self) -> Program:
        if self._program.sandbox.is_corrupted and not self._program.waiting:
            self._cancel_timers()
            self._program = self._owner.program(self._engine)
            self.start_up(again=True)
        return self._program

    def start_up(self, *, again: bool = False) -> None:
        """With `again`, only what the code leaves in memory is wanted. What it stored and sent stands already."""
        self.is_ready = again
        self._take_unasked(Invocation("initialize"), is_muted=again)

    def stop(self) -> None:
        self.is_stopped = True
        self._cancel_timers()
        self._become_ready()

    def accept(self, turn: InvocationResult, *, keeps_timeouts: bool = False) -> None:
        """Do what a turn wants, apart from sending."""
        program = self._program
        if len(self._timers) + len(turn.timers) > MOST_TIMERS:
            raise HeadraceError("script_error", f"The script has more than {MOST_TIMERS:,} timers.")
        program.variables.write(turn)
        for timer in turn.cleared:
            self._clear(timer)
        for timer, seconds, repeats in turn.timers:
            program.keep([timer])
            if repeats or keeps_timeouts:
                self._set(timer, self._engine.clock.now() + seconds, seconds if repeats else None)

    def notes_for_replay(self, turn: InvocationResult) -> dict[str, Any]:
        """Ask before `program` is used again, which may replace the machine that took the turn."""
        return {"reads": self._program.variables.as_read_by(turn), "draws": turn.notes["draws"]}

    def tell(self, turn: InvocationResult) -> None:
        for level, text in turn.logs:
            log.log(
                _LEVELS[level.upper()], "%s: %s", self._owner.id, self._engine.secrets.scrub_for_log(text)
            )

    def _clear(self, timer: int) -> None:
        self._program.forget([timer])
        if handle := self._timers.pop(timer, None):
            handle.cancel()
        elif waiting := self.state.get(self.timers_scope, str(timer)):
            self.state.delete(self.timers_scope, str(timer))
            self._engine.wake(*waiting)

    def _set(self, timer: int, when: float, every: float | None) -> None:
        if not self.is_stopped:
            self._timers[timer] = self._engine.clock.call_at(when, partial(self._fire, timer, when, every))

    def _fire(self, timer: int, due: float, every: float | None) -> None:
        now, program = self._engine.clock.now(), self.program
        if self._timers.pop(timer, None) is None:
            return
        if program.waiting:
            self._set(timer, now + 0.05, every)
        elif every and not self._owner.is_live(self._engine):
            log.warning("%s: an interval runs only while its flow is deployed and served.", self._owner.id)
        else:
            if every:
                self._set(timer, min(due, now) + every if due + every > now else now + every, every)
            if not self._take_unasked(Invocation(timer)) or not every:
                self._clear(timer)

    def _take_unasked(self, request: Invocation, *, is_muted: bool = False) -> bool:
        """A turn that no message asked for. Returns whether it ran to its end."""
        try:
            turn = self._program.invoke(request)
            if is_muted:
                turn.writes, turn.sends, turn.faults, turn.logs = [], [], [], []
                turn.timers = [
                    (timer, seconds, repeats) for timer, seconds, repeats in turn.timers if repeats
                ]
            self.tell(turn)
            self.accept(turn, keeps_timeouts=True)
        except HeadraceError as error:
            self._conclude([], [ScriptFailure(error.message)], is_ready=True)
            return False
        self._conclude(turn.sends, turn.faults, is_ready=turn.is_ready)
        return True

    def _conclude(self, sends: list[tuple[int, Any]], faults: list[ScriptFailure], *, is_ready: bool) -> None:
        if faults and not self.is_ready:
            self.start_up_error = faults[0].as_error()
            log.error(
                "%s did not start. %s", self._owner.id, self._engine.secrets.scrub(str(self.start_up_error))
            )
        elif sends or faults:
            self._owner.send_unasked(self._engine, sends, faults)
        if is_ready or faults:
            self._become_ready()

    def _become_ready(self) -> None:
        self.is_ready = True
        while self.when_ready:
            self.when_ready.pop(0)()

    def _cancel_timers(self) -> None:
        for handle in self._timers.values():
            handle.cancel()
        self._timers.clear()
