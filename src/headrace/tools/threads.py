"""Threads for functions that may block. There are as many as needed, so a slow one never blocks another.

The standard pool has a fixed size, and a hung function in it keeps the process from exiting.
"""

import asyncio
import contextvars
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

_IDLE_SECONDS = 30
_PATIENCE_SECONDS = 0.002
"""How long jobs wait for a busy thread. Quick functions share one, which is far cheaper than waking many."""


class Job:
    has_returned = False

    def __init__(self, work: Callable[[], Any]) -> None:
        self.future = asyncio.get_running_loop().create_future()
        self._work, self._context = work, contextvars.copy_context()

    def run(self) -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            outcome = (
                self.future.set_result,
                None if self.future.cancelled() else self._context.run(self._work),
            )
        except StopIteration as error:  # A future cannot carry this one.
            outcome = (self.future.set_exception, RuntimeError(repr(error)))
        except BaseException as error:
            outcome = (self.future.set_exception, error)
        self.has_returned = True
        with suppress(RuntimeError):  # The loop has closed.
            self.future.get_loop().call_soon_threadsafe(self._settle, *outcome)

    def _settle(self, settle: Callable[[Any], None], outcome: Any) -> None:
        if not self.future.done():
            settle(outcome)


class _Pool(threading.local):
    """A pool for each thread that runs an event loop."""

    def __init__(self) -> None:
        self._jobs: deque[Job] = deque()
        self._idle: deque[SimpleQueue[None]] = deque()
        self._watching: asyncio.AbstractEventLoop | None = None

    def submit(self, work: Callable[[], Any]) -> Job:
        job, loop = Job(work), asyncio.get_running_loop()
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._add_worker()
        if self._watching is not loop:
            self._watching = loop
            loop.call_later(_PATIENCE_SECONDS, self._watch, job)
        return job

    def _watch(self, last_seen: Job) -> None:
        """Add threads if a job is still waiting: the jobs before it block, and the rest may too."""
        self._watching = None
        waiting = list(self._jobs)
        if last_seen in waiting:
            for _ in waiting:
                self._add_worker()
        elif waiting:
            self._watching = asyncio.get_running_loop()
            self._watching.call_later(_PATIENCE_SECONDS, self._watch, waiting[-1])

    def _add_worker(self) -> None:
        try:
            self._idle.pop().put(None)
        except IndexError:
            threading.Thread(
                target=_work, args=(self._jobs, self._idle), name="headrace-tool", daemon=True
            ).start()


def _work(jobs: deque[Job], idle: deque[SimpleQueue[None]]) -> None:
    wake_up = SimpleQueue[None]()
    while True:
        with suppress(IndexError):
            while True:
                jobs.popleft().run()
        idle.append(wake_up)
        try:
            wake_up.get(timeout=_IDLE_SECONDS)
        except Empty:
            with suppress(ValueError):  # This thread has just been given a job.
                return idle.remove(wake_up)


in_thread = _Pool().submit
