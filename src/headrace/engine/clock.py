"""The time as flows see it. Scenario tests replace it with a manual clock."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol

MAX_DRIFT = 300
"""If the clock is set back by more seconds than this, its earlier readings count as wrong."""


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    now: Callable[[], float] = staticmethod(time.time)

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Timers may fire a moment early, so a callback that cares looks at `now` again."""
        return asyncio.get_running_loop().call_later(max(when - self.now(), 0.001), callback)


def is_misdated(past: float, now: float) -> bool:
    """Whether a time that should be past was read from a clock that was ahead."""
    return past > now + MAX_DRIFT


def iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
