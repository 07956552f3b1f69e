"""A lock for the tasks of one run, first come first served. Queued tasks count as waiting, not as busy."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.engine.run import Run


class RunLock:
    holder: str | None = None
    """The holder may store its step's key here. It is cleared on release."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._queue: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        self._queue.append(asyncio.get_running_loop().create_future())
        if len(self._queue) > 1:
            await self._run.suspend(self._queue[-1])

    async def __aexit__(self, *_: object) -> None:
        self.holder = None
        self._queue.popleft()
        if self._queue:
            self._run.resume(self._queue[0])
