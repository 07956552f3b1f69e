"""Bounds the calls that are under way: for each sender, for each destination and in all. The rest wait their turn."""

import sys
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

from headrace.engine.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    from headrace.engine.backend import Backend

_MOST_IN_ALL = 20_000
_KEPT_FOR_OTHERS = 8
"""One sender leaves an eighth of a destination's slots free, so that its slow calls hold up nobody else."""


Slot = list[tuple[Hashable, FairSemaphore]]
"""The semaphores that one call holds, each with its key."""


class CallSlots:
    def __init__(self, engine: "Backend") -> None:
        self._in_all = _most_calls()
        self._per_destination = min(engine.settings.limits.calls_per_destination, self._in_all // 2)
        self._semaphores: dict[Hashable, FairSemaphore] = {}

    async def close(self) -> None:
        """It holds nothing that must be closed."""

    async def acquire(
        self,
        destination: str,
        flow: str = "",
        sender: str | None = None,
        *,
        is_model: bool = False,
        waiting: Callable[[], AbstractAsyncContextManager[object]] = nullcontext,
    ) -> Slot:
        """`sender` is a customer or a device. `waiting` is entered for as long as the call has to queue.

        A model's provider is built for many long calls at once. Still, no destination can take every slot.
        """
        most, slot = self._in_all // 2 if is_model else self._per_destination, Slot()
        levels = (
            ((destination, flow, sender), most - most // _KEPT_FOR_OTHERS, ()),
            (destination, most, (flow, sender)),
            (None, self._in_all, (destination,)),
        )
        try:
            for key, capacity, groups in levels:
                semaphore = self._semaphores.get(key) or self._semaphores.setdefault(
                    key, FairSemaphore(capacity)
                )
                if not semaphore.acquire_if_free():
                    async with waiting():
                        await semaphore.acquire(*groups)
                slot.append((key, semaphore))
        except BaseException:
            self.release(slot)
            raise
        return slot

    def release(self, slot: Slot) -> None:
        for key, semaphore in slot:
            semaphore.release()
            if not semaphore.in_use:
                del self._semaphores[key]


def _most_calls() -> int:
    """Each may need a socket. The other open files are left to callers, idle connections and the database."""
    if sys.platform == "win32":
        return _MOST_IN_ALL
    import resource

    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MOST_IN_ALL if open_files == resource.RLIM_INFINITY else min(open_files // 3, _MOST_IN_ALL)
