"""Manages one function node's script: its start-up code, its timers, and the result of each invocation."""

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


class ScriptNode(Protocol):
    id: str

    def program(self, engine: "Engine") -> Program: ...
    def send_in_new_run(
        self, engine: "Engine", sends: list[tuple[int, Any]], faults: list[ScriptFailure]
    ) -> None: ...
    def is_live(self, engine: "Engine") -> bool: ...


class ScriptHost:
    """Keeps the script's timers in memory, except for a timeout that a message sets, which belongs to that
    message's run.
    """

    is_ready = False
    is_stopped = False
    start_up_error: HeadraceError | None = None

    def __init__(self, node: ScriptNode, engine: "Engine") -> None:
        self._node = node
        self._engine = engine
        self.state = engine.state
        self.timers_scope = f"timers:{node.id}"
        """The state scope that maps each timeout to the run that waits for it, so that any invocation can clear it."""
        self._program = node.program(engine)
        self._timers: dict[int, Timer] = {}
        self.when_ready: list[Callable[[], None]] = []

    @property
    def program(self) -> Program:
        if self._program.sandbox.is_corrupted and not self._program.waiting:
            self._cancel_timers()
            self._program = self._node.program(self._engine)
            self.start_up(again=True)
        return self._program

    def start_up(self, *, again: bool = False) -> None:
        """Run the start-up code.

        With `again`, only its in-memory state is rebuilt, because its writes and sends have already happened.
        """
        self.is_ready = again
        self._invoke_in_background(Invocation("initialize"), is_muted=again)

    def stop(self) -> None:
        self.is_stopped = True
        self._cancel_timers()
        self._become_ready()

    def accept(self, result: InvocationResult, *, keeps_timeouts: bool = False) -> None:
        """Apply an invocation's variable writes and timer changes. The caller sends its messages."""
        program = self._program
        if len(self._timers) + len(result.timers) > MOST_TIMERS:
            raise HeadraceError("script_error", f"The script has more than {MOST_TIMERS:,} timers.")
        program.variables.write(result)
        for timer in result.cleared:
            self._clear(timer)
        for timer, seconds, repeats in result.timers:
            program.keep([timer])
            if repeats or keeps_timeouts:
                self._set(timer, self._engine.clock.now() + seconds, seconds if repeats else None)

    def notes_for_replay(self, result: InvocationResult) -> dict[str, Any]:
        """What a replay of the invocation needs.

        Call this before `program` is read again, which may replace the interpreter that ran it.
        """
        return {"reads": self._program.variables.as_read_by(result), "draws": result.notes["draws"]}

    def write_logs(self, result: InvocationResult) -> None:
        for level, text in result.logs:
            log.log(_LEVELS[level.upper()], "%s: %s", self._node.id, self._engine.secrets.scrub_for_log(text))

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
        elif every and not self._node.is_live(self._engine):
            log.warning("%s: an interval runs only while its flow is deployed and served.", self._node.id)
        else:
            if every:
                self._set(timer, min(due, now) + every if due + every > now else now + every, every)
            if not self._invoke_in_background(Invocation(timer)) or not every:
                self._clear(timer)

    def _invoke_in_background(self, invocation: Invocation, *, is_muted: bool = False) -> bool:
        """Invoke the start-up code or a timer, which no message started. Returns whether it ran to its end."""
        try:
            result = self._program.invoke(invocation)
            if is_muted:
                result.writes, result.sends, result.faults, result.logs = [], [], [], []
                result.timers = [
                    (timer, seconds, repeats) for timer, seconds, repeats in result.timers if repeats
                ]
            self.write_logs(result)
            self.accept(result, keeps_timeouts=True)
        except HeadraceError as error:
            self._conclude([], [ScriptFailure(error.message)], is_ready=True)
            return False
        self._conclude(result.sends, result.faults, is_ready=result.is_ready)
        return True

    def _conclude(self, sends: list[tuple[int, Any]], faults: list[ScriptFailure], *, is_ready: bool) -> None:
        if faults and not self.is_ready:
            self.start_up_error = faults[0].as_error()
            log.error(
                "%s did not start. %s", self._node.id, self._engine.secrets.scrub(str(self.start_up_error))
            )
        elif sends or faults:
            self._node.send_in_new_run(self._engine, sends, faults)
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
