"""Limits concurrent calls: for each sender, for each destination and in total. Further calls queue."""

import sys
from collections.abc import Callable, Hashable
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import TYPE_CHECKING

from headrace.engine.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    from headrace.engine.backend import Backend

_MAX_CALLS = 20_000
_KEPT_FOR_OTHERS = 8
"""One sender leaves an eighth of a destination's slots free, so that its slow calls block nobody else."""


Slot = list[tuple[Hashable, FairSemaphore]]
"""The semaphores that one call holds, each with its key."""


class CallSlots:
    def __init__(self, engine: "Backend") -> None:
        self._in_all = _max_calls()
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
        """Wait for a slot. `sender` is a customer or a device. `waiting` is entered while the call queues.

        A model's provider is built for many long calls at once, so it gets a higher limit: half of all slots.
        """
        limit, slot = self._in_all // 2 if is_model else self._per_destination, Slot()
        levels = (
            ((destination, flow, sender), limit - limit // _KEPT_FOR_OTHERS, ()),
            (destination, limit, (flow, sender)),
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


def _max_calls() -> int:
    """The limit on all calls. Each may need a socket, and callers and the database need open files too."""
    if sys.platform == "win32":
        return _MAX_CALLS
    import resource

    open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return _MAX_CALLS if open_files == resource.RLIM_INFINITY else min(open_files // 3, _MAX_CALLS)
