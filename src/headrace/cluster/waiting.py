"""Waiting out a database outage, and waiting for a notification that may never come."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from headrace.common.errors import HeadraceError

T = TypeVar("T")
_PAUSE_SECONDS = 0.25


async def retry_until(attempt: Callable[[], Awaitable[T]], until: Callable[[], float]) -> T:
    """Retry transient failures until a time on the monotonic clock. `attempt` must be safe to repeat."""
    while True:
        try:
            return await attempt()
        except HeadraceError as error:
            if error.code != "unavailable" or not error.transient or time.monotonic() >= until():
                raise
        await asyncio.sleep(_PAUSE_SECONDS)


async def wait_event(event: asyncio.Event, seconds: float) -> None:
    """Wait until the event is set, or at most `seconds`, and then clear it."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    event.clear()
