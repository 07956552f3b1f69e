"""The callers who wait for runs. They are only given results that are on disk."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial

from headrace.common.errors import HeadraceError
from headrace.engine.log import Result

Predicate = Callable[[Result], bool]
Callback = Callable[[Result | HeadraceError], None]


def is_stored(result: Result) -> bool:
    return True


def is_settled(result: Result) -> bool:
    """Whether the run has ended, or cannot continue without a person."""
    return result.status != "running"


def is_answered(result: Result) -> bool:
    return result.status != "running" or result.reply is not None


class ResultWaiters:
    def __init__(self) -> None:
        self._waiting: dict[int, list[tuple[Predicate, Callback]]] = {}

    def add(self, run_id: int, wanted: Predicate, callback: Callback) -> None:
        """Call back once: with the first later result that satisfies `wanted`, or with the error that prevents one."""
        self._waiting.setdefault(run_id, []).append((wanted, callback))

    def expect(self, run_id: int, wanted: Predicate) -> asyncio.Future[Result]:
        """Like `add`, but returns a future. Cancel it to stop waiting."""
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        callback = partial(_settle, future)
        self.add(run_id, wanted, callback)
        future.add_done_callback(lambda _: self._forget(run_id, callback))
        return future

    @property
    def awaited(self) -> Collection[int]:
        return self._waiting.keys()

    def notify(self, result: Result) -> None:
        for wanted, callback in self._waiting.pop(result.number, ()):
            if wanted(result):
                callback(result)
            else:
                self.add(result.number, wanted, callback)

    def fail_all(self, error: HeadraceError) -> None:
        waiting, self._waiting = self._waiting, {}
        for waiters in waiting.values():
            for _, callback in waiters:
                callback(error)

    def _forget(self, run_id: int, callback: Callback) -> None:
        if others := [caller for caller in self._waiting.pop(run_id, ()) if caller[1] is not callback]:
            self._waiting[run_id] = others


def _settle(future: asyncio.Future[Result], outcome: Result | HeadraceError) -> None:
    if future.done():
        return
    if isinstance(outcome, HeadraceError):
        future.set_exception(outcome)
        # Mark it as retrieved, because a caller may hold two futures and await only the first.
        future.exception()
    else:
        future.set_result(outcome)
