"""Those who wait for a run. They only ever hear of what is on disk."""

import asyncio
from collections.abc import Callable, Collection

from headrace.engine.log import Result
from headrace.errors import HeadraceError

Wanted = Callable[[Result], bool]


def is_stored(result: Result) -> bool:
    return True


def is_settled(result: Result) -> bool:
    """It has ended, or cannot go on without a person."""
    return result.status != "running"


def is_answered(result: Result) -> bool:
    return result.status != "running" or result.reply is not None


class Callers:
    def __init__(self) -> None:
        self._new_future = asyncio.get_running_loop().create_future
        self._waiting: dict[int, list[tuple[Wanted, asyncio.Future[Result]]]] = {}

    def expect(self, run_id: int, wanted: Wanted) -> asyncio.Future[Result]:
        """The first commit from now on that leaves the run as wanted."""
        future = self._new_future()
        self._waiting.setdefault(run_id, []).append((wanted, future))
        return future

    @property
    def awaited(self) -> Collection[int]:
        return self._waiting.keys()

    def forget(self, run_id: int, future: asyncio.Future[Result]) -> None:
        future.cancel()
        if others := [caller for caller in self._waiting.pop(run_id, ()) if caller[1] is not future]:
            self._waiting[run_id] = others

    def tell(self, result: Result) -> None:
        still_waiting = []
        for wanted, future in self._waiting.pop(result.number, ()):
            if future.done():
                continue
            if wanted(result):
                future.set_result(result)
            else:
                still_waiting.append((wanted, future))
        if still_waiting:
            self._waiting[result.number] = still_waiting

    def turn_away(self, error: HeadraceError) -> None:
        waiting, self._waiting = self._waiting, {}
        for callers in waiting.values():
            for _, future in callers:
                if not future.done():
                    future.set_exception(error)
                    future.exception()  # One caller may hold two futures, and look at only the first.
