"""Locks on histories and `onceKey`s, which runs in any lane may want. A lane's holds end with its lease."""

import asyncio
import time
from collections.abc import Callable, Coroutine, Hashable
from contextlib import suppress
from typing import Any

from headrace.cluster.bus import Bus
from headrace.cluster.lanes import TAKE_TURNS, Lease
from headrace.cluster.patience import rung
from headrace.cluster.placement import Placement
from headrace.engine.locks import Locks
from headrace.errors import HeadraceError
from headrace.store.postgres import Transaction

_POLL_SECONDS = 1


class Holds(Locks):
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
                    while not await self._lease.fenced(lambda transaction: self._ask(transaction, name)):
                        await rung(released, _POLL_SECONDS)
            except BaseException:
                self.release(key)
                raise
            finally:
                del self._waiting_since[name]

    def release(self, key: Hashable) -> None:
        if name := self._shared_name(key):
            self._background(self._give_back(key, name))
        else:
            super().release(key)

    async def _ask(self, transaction: Transaction, name: str) -> bool:
        lane = self._lease.lane
        await transaction.fetch(TAKE_TURNS, (name,))
        await transaction.fetch("INSERT INTO holds VALUES (?, ?) ON CONFLICT DO NOTHING", (name, lane))
        first = await transaction.fetch(
            "SELECT lane FROM holds WHERE name = ? ORDER BY place LIMIT 1", (name,)
        )
        return first == [(lane,)]

    async def _give_back(self, key: Hashable, name: str) -> None:
        async def delete(transaction: Transaction) -> bool:
            await transaction.fetch(TAKE_TURNS, (name,))
            await transaction.fetch("DELETE FROM holds WHERE name = ? AND lane = ?", (name, self._lease.lane))
            return bool(await transaction.fetch("SELECT 1 FROM holds WHERE name = ? LIMIT 1", (name,)))

        with suppress(HeadraceError):
            if await self._lease.fenced(delete):
                self._bus.send(f"hold {name}")
        super().release(key)

    def _shared_name(self, key: Hashable) -> str | None:
        """All other locks guard what only one lane has: a session, a run, or the owner's state."""
        match key:
            case ("once" | "browser task", *_) | (_, _, "history", _):
                return self._placement.name(key)
        return None
