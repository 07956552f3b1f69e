"""Locks on histories and `onceKey`s, which runs in any partition may need.

They end with the partition's lease.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any

from headrace.cluster.bus import Bus
from headrace.cluster.partitions import ADVISORY_LOCK, Lease
from headrace.cluster.placement import Placement
from headrace.cluster.waiting import wait_event
from headrace.common.errors import HeadraceError
from headrace.engine.locks import Locks
from headrace.store.postgres import Transaction

_POLL_SECONDS = 1


class DistributedLocks(Locks):
    def __init__(
        self,
        lease: Lease,
        bus: Bus,
        placement: Placement,
        background: Callable[[Coroutine[Any, Any, None]], object],
    ) -> None:
        super().__init__()
        self._lease = lease
        self._bus = bus
        self._placement = placement
        self._background = background
        self._waiting_since: dict[str, float] = {}

    @property
    def longest_wait(self) -> float:
        return time.monotonic() - min(self._waiting_since.values()) if self._waiting_since else 0

    async def acquire(self, key: Hashable) -> None:
        await super().acquire(key)
        if name := self._shared_name(key):
            self._waiting_since[name], released = time.monotonic(), asyncio.Event()
            try:
                with self._bus.listen(f"hold {name}", released.set):
                    while not await self._lease.fenced(
                        lambda transaction: self._try_acquire(transaction, name)
                    ):
                        await wait_event(released, _POLL_SECONDS)
            except BaseException:
                self.release(key)
                raise
            finally:
                del self._waiting_since[name]

    def release(self, key: Hashable) -> None:
        if name := self._shared_name(key):
            self._background(self._release_shared(key, name))
        else:
            super().release(key)

    async def _try_acquire(self, transaction: Transaction, name: str) -> bool:
        partition = self._lease.partition
        await transaction.fetch(ADVISORY_LOCK, (name,))
        await transaction.fetch("INSERT INTO holds VALUES (?, ?) ON CONFLICT DO NOTHING", (name, partition))
        first = await transaction.fetch(
            "SELECT lane FROM holds WHERE name = ? ORDER BY place LIMIT 1", (name,)
        )
        return first == [(partition,)]

    async def _release_shared(self, key: Hashable, name: str) -> None:
        async def delete(transaction: Transaction) -> bool:
            await transaction.fetch(ADVISORY_LOCK, (name,))
            await transaction.fetch(
                "DELETE FROM holds WHERE name = ? AND lane = ?", (name, self._lease.partition)
            )
            return bool(await transaction.fetch("SELECT 1 FROM holds WHERE name = ? LIMIT 1", (name,)))

        with suppress(HeadraceError):
            if await self._lease.fenced(delete):
                self._bus.send(f"hold {name}")
        super().release(key)

    def _shared_name(self, key: Hashable) -> str | None:
        """The lock's name in the database, or None if it guards what only one partition has.

        Local locks guard a session, a run, or the singleton partition's state.
        """
        match key:
            case ("once", *_) | (_, _, "history", _):
                return self._placement.name(key)
        return None
