"""The time as flows see it. Scenario tests put a clock of their own in its place."""

import asyncio
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol

MOST_DRIFT = 300
"""A clock that is set back by more seconds than this had been wrong."""


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock:
    now: Callable[[], float] = staticmethod(time.time)

    def call_at(self, when: float, callback: Callable[[], object]) -> Timer:
        """Timers may fire a moment early, so a callback that cares looks at `now` again."""
        return asyncio.get_running_loop().call_later(max(when - self.now(), 0.001), callback)


def is_misdated(past: float, now: float) -> bool:
    """Whether a time that should be past was read from a clock that was ahead."""
    return past > now + MOST_DRIFT


def iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
