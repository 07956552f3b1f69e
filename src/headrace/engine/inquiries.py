"""Asks how things are in the process that holds connections, and never waits long for the answer."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from headrace.common.errors import HeadraceError
from headrace.engine.backend import Backend

T = TypeVar("T")
_ANSWER_SECONDS = 3
UNANSWERED = f"No worker has reported on it within {_ANSWER_SECONDS} s."


class Inquiries:
    """Callers share one question, so that frequent checks do not pile up while no worker answers."""

    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._tasks: dict[object, asyncio.Task[Any]] = {}

    async def ask(self, question: Callable[[Backend], Coroutine[Any, Any, T]]) -> T | None:
        """Returns None if no worker answers in time."""
        task: asyncio.Task[T] | None = self._tasks.get(question)
        if task is None or task.done():
            task = self._tasks[question] = asyncio.create_task(question(self._engine))
            task.add_done_callback(lambda task: task.cancelled() or task.exception())
        try:
            return await asyncio.wait_for(asyncio.shield(task), _ANSWER_SECONDS)
        except (TimeoutError, HeadraceError):
            return None

    async def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()
        await asyncio.gather(*self._tasks.values(), return_exceptions=True)
