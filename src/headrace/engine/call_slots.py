"""Bounds the calls that are under way: for each sender, for each destination and in all. The rest wait their turn."""

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING, NamedTuple

from headrace.engine.fair_queue import FairSemaphore

if TYPE_CHECKING:
    from headrace.engine.core import Engine

_MOST_IN_ALL = 20_000
_KEPT_FOR_OTHERS = 8
"""One sender leaves an eighth of a destination's slots free, so that its slow calls hold up nobody else."""


class Slot(NamedTuple):
    destination: str
    flow: str = ""
    sender: str | None = None
    """A customer or a device."""
    is_model: bool = False


class _Level(NamedTuple):
    key: Hashable
    capacity: int
    groups: tuple[Hashable, ...]
    """Those that take turns in its queue."""


class CallSlots:
    def __init__(self, engine: "Engine") -> None:
        self._per_destination = engine.settings.limits.calls_per_destination
        self._in_all = _most_calls()
        self._semaphores: dict[Hashable, FairSemaphore] = {}

    async def close(self) -> None:
        """It holds nothing that must be closed."""

    def is_free(self, slot: Slot) -> bool:
        found = (self._semaphores.get(level.key) for level in self._levels(slot))
        return not any(semaphore and semaphore.is_full for semaphore in found)

    async def acquire(self, slot: Slot) -> None:
        held: list[_Level] = []
        try:
            for level in self._levels(slot):
                if level.key not in self._semaphores:
                    self._semaphores[level.key] = FairSemaphore(level.capacity)
                await self._semaphores[level.key].acquire(*level.groups)
                held.append(level)
        except BaseException:
            self._release(held)
            raise

    def release(self, slot: Slot) -> None:
        self._release(self._levels(slot))

    def _levels(self, slot: Slot) -> list[_Level]:
        """A model's provider is built for many long calls at once. Still, no destination can take every slot."""
        most = self._in_all // 2 if slot.is_model else min(self._per_destination, self._in_all // 2)
        return [
            _Level(slot, most - most // _KEPT_FOR_OTHERS, ()),
            _Level(slot.destination, most, (slot.flow, slot.sender)),
            _Level(None, self._in_all, (slot.destination,)),
        ]

    def _release(self, levels: list[_Level]) -> None:
        for key, *_ in levels:
            (semaphore := self._semaphores[key]).release()
            if not semaphore.in_use:
                del self._semaphores[key]


def _most_calls() -> int:
    """Each may need a socket. The other open files are left to callers, idle connections and the database."""
    if sys.platform == "win32":
        return _MOST_IN_ALL
    import resource

    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_IN_ALL if open_files == resource.RLIM_INFINITY else min(open_files // 3, _MOST_IN_ALL)
