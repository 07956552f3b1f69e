"""A clock that only moves when it is told to."""

import heapq
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count

from headrace.engine.clock import Clock


@dataclass(order=True)
class _Timer:
    when: float
    number: int
    callback: Callable[[], object] | None = field(compare=False)

    def cancel(self) -> None:
        self.callback = None


class ManualClock(Clock):
    def __init__(self, start: float) -> None:
        self._time = start
        self._timers: list[_Timer] = []
        self._numbers = count()
        self.now = lambda: self._time

    def call_at(self, when: float, callback: Callable[[], object]) -> _Timer:
        timer = _Timer(when, next(self._numbers), callback)
        heapq.heappush(self._timers, timer)
        return timer

    async def advance(self, seconds: float, settle: Callable[[], Awaitable[None]]) -> None:
        """Fire each timer at its own time, and let what it starts settle before the next."""
        end = self._time + seconds
        await settle()
        while self._timers and self._timers[0].when <= end:
            timer = heapq.heappop(self._timers)
            if timer.callback:
                self._time = max(self._time, timer.when)
                timer.callback()
                await settle()
        self._time = end
