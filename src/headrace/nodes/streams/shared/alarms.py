"""Durable deadlines that messages set, move and clear. The run that last set a deadline waits for it."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.engine.core import Engine
from headrace.engine.step import Emit, Step
from headrace.nodes.streams.shared.waiters import Waiter

_WAITER = len(Waiter._fields)


class _Alarm(NamedTuple):
    waiter: Waiter
    set_at: float = -math.inf
    seconds: float | None = None

    @classmethod
    def of(cls, row: list[Any]) -> "_Alarm":
        return cls(Waiter(*row[:_WAITER]), *row[_WAITER:])


class Alarms:
    """One node's alarms, by group. `set` runs the node again with `step.carried`, and the node then calls `wait`."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._engine = step.engine
        self._scope = _scope_of(step.node.identity)

    def is_set(self, group: str) -> bool:
        alarm = self._get(group)
        return alarm is not None and not alarm.waiter.is_gone(self._engine)

    def set(self, group: str, seconds: float) -> None:
        step, waiter, now = self._step, Waiter.of(self._step), self._engine.clock.now()
        self.clear(group)
        self._engine.state.set(self._scope, group, [*waiter, now, seconds])
        step.run_again((group, now + seconds, [*waiter]))

    def clear(self, group: str) -> None:
        if alarm := self._get(group):
            self._engine.state.delete(self._scope, group)
            alarm.waiter.wake(self._engine)

    async def wait(self, on_expiry: Callable[[str], Any]) -> Any:
        """Wait for the alarm, and return `on_expiry(group)`. Emit nothing if the alarm is moved or cleared first."""
        group, due, waiter = self._step.carried
        state, waiter = self._engine.state, Waiter(*waiter)
        while (alarm := self._get(group)) and alarm.waiter == waiter:
            now = self._engine.clock.now()
            if now < alarm.set_at:  # The clock has been set back, so the time starts again.
                state.set(self._scope, group, [*waiter, now, alarm.seconds])
            if alarm.seconds is not None:
                due = min(alarm.set_at, now) + alarm.seconds
            if now >= due:
                state.delete(self._scope, group)
                return on_expiry(group)
            try:
                await self._step.pause(waiter.key, "running", due, yields_session=True)
            except HeadraceError:
                if (alarm := self._get(group)) and alarm.waiter == waiter:
                    state.delete(self._scope, group)
                raise
        return Emit()

    def _get(self, group: str) -> _Alarm | None:
        row = self._engine.state.get(self._scope, group)
        return _Alarm.of(row) if row else None


def wake_future_alarms(engine: Engine, node: str) -> None:
    """Wake the alarms that were set while the clock was ahead, which would otherwise sleep until that date."""
    for alarm in map(_Alarm.of, engine.state.scope(_scope_of(node)).values()):
        if alarm.set_at > engine.clock.now():
            alarm.waiter.wake(engine)


def _scope_of(node: str) -> str:
    return f"alarms:{node}"
