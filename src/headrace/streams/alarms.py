"""Deadlines that messages set, move and clear. The run that set one last waits for it, across restarts too."""

from collections.abc import Callable
from typing import Any

from headrace.engine.step import Emit, Step
from headrace.errors import HeadraceError
from headrace.streams.waiters import Waiter


class Alarms:
    """One node's, by group. `set` has the node visited again with `step.carried`, and that visit calls `wait`."""

    def __init__(self, step: Step) -> None:
        self._step = step
        self._engine = step.engine
        self._scope = f"alarms:{step.node.id}"

    def is_set(self, group: str) -> bool:
        alarm = self._engine.state.get(self._scope, group)
        return alarm is not None and not Waiter(*alarm).is_gone(self._engine)

    def set(self, group: str, seconds: float) -> None:
        step, waiter = self._step, Waiter.of(self._step)
        self.clear(group)
        self._engine.state.set(self._scope, group, [*waiter])
        step.frame.add(step.node, step.source, carried=(group, self._engine.clock.now() + seconds, [*waiter]))

    def clear(self, group: str) -> None:
        if alarm := self._engine.state.get(self._scope, group):
            self._engine.state.delete(self._scope, group)
            Waiter(*alarm).wake(self._engine)

    async def wait(self, ring: Callable[[str], Any]) -> Any:
        """What `ring` returns for the group, unless the alarm is moved or cleared first."""
        group, due, waiter = self._step.carried
        state = self._engine.state
        while state.get(self._scope, group) == waiter:
            if self._engine.clock.now() >= due:
                state.delete(self._scope, group)
                return ring(group)
            try:
                await self._step.pause(Waiter(*waiter).key, "running", due)
            except HeadraceError:
                if state.get(self._scope, group) == waiter:
                    state.delete(self._scope, group)
                raise
        return Emit()
