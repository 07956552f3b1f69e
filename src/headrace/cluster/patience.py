"""Waiting out a database that is restarting, and waiting for news that may never come."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from headrace.errors import HeadraceError

T = TypeVar("T")
_PAUSE_SECONDS = 0.25


async def patiently(attempt: Callable[[], Awaitable[T]], until: Callable[[], float]) -> T:
    """Try again while the fault may pass, up to a time on the monotonic clock. `attempt` must be repeatable."""
    while True:
        try:
            return await attempt()
        except HeadraceError as error:
            if error.code != "unavailable" or not error.transient or time.monotonic() >= until():
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


async def rung(bell: asyncio.Event, seconds: float) -> None:
    """Return when the bell has been rung since the last time, or else after `seconds`."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await bell.wait()
    bell.clear()
