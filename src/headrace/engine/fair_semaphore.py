"""A semaphore that serves groups of waiters round-robin, so that one group's backlog does not block others."""

import asyncio
from collections import OrderedDict
from collections.abc import Hashable
from typing import Any

_Groups = OrderedDict[Hashable, Any]
"""Each value is a further level of groups, or at the last level a waiter."""


class FairSemaphore:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.in_use = 0
        self._waiting: _Groups = OrderedDict()

    def acquire_if_free(self) -> bool:
        is_free = self.in_use < self.capacity
        self.in_use += is_free
        return is_free

    async def acquire(self, *groups: Hashable) -> None:
        """`groups` go from the widest to the narrowest. Within the narrowest, the first to come is served first."""
        if self.acquire_if_free():
            return
        waiter, level = asyncio.get_running_loop().create_future(), self._waiting
        for group in groups:
            level = level.setdefault(group, OrderedDict())
        level[waiter] = waiter
        try:
            await waiter
        except asyncio.CancelledError:
            if not waiter.cancelled():  # The permit was granted just as the task was cancelled.
                self.release()
            raise

    def release(self) -> None:
        self.in_use -= 1
        while self._waiting and self.in_use < self.capacity:
            if not (waiter := _pop_next(self._waiting)).cancelled():
                self.in_use += 1
                waiter.set_result(None)


def _pop_next(level: _Groups) -> asyncio.Future[None]:
    group, inner = level.popitem(last=False)
    if isinstance(inner, asyncio.Future):
        return inner
    waiter = _pop_next(inner)
    if inner:
        level[group] = inner
    return waiter
