"""Locks by key, first come first served. A lock exists only while it is held or awaited."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Hashable
from contextlib import asynccontextmanager


class Locks:
    def __init__(self) -> None:
        self._locks: dict[Hashable, asyncio.Lock] = {}
        self._wanted: Counter[Hashable] = Counter()

    async def acquire(self, key: Hashable) -> None:
        self._wanted[key] += 1
        try:
            await self._locks.setdefault(key, asyncio.Lock()).acquire()
        except BaseException:
            self._leave(key)
            raise

    def is_held(self, key: Hashable) -> bool:
        return key in self._locks

    def release(self, key: Hashable) -> None:
        self._locks[key].release()
        self._leave(key)

    @asynccontextmanager
    async def __call__(self, *key: Hashable) -> AsyncIterator[None]:
        await self.acquire(key)
        try:
            yield
        finally:
            self.release(key)

    def _leave(self, key: Hashable) -> None:
        self._wanted[key] -= 1
        if not self._wanted[key]:
            del self._wanted[key], self._locks[key]
