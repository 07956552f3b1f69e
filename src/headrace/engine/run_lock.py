"""A lock for the strands of one run, first come first served. Those in line count as waiting, not as busy."""

import asyncio
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from headrace.engine.run import Run


class RunLock:
    holder: str | None = None
    """Whoever has the turn may leave their key here, until it ends."""

    def __init__(self, run: "Run") -> None:
        self._run = run
        self._line: deque[asyncio.Future[None]] = deque()

    async def __aenter__(self) -> None:
        self._line.append(asyncio.get_running_loop().create_future())
        if len(self._line) > 1:
            await self._run.suspend(self._line[-1])

    async def __aexit__(self, *_: object) -> None:
        self.holder = None
        self._line.popleft()
        if self._line:
            self._run.resume(self._line[0])
