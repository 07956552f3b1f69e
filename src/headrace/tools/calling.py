"""Calls the project's functions, sync or async, so that one which blocks does not block the server."""

import asyncio
import dis
import inspect
import threading
from collections.abc import Awaitable, Callable
from functools import cache, lru_cache, partial
from types import CodeType
from typing import Any
from weakref import WeakKeyDictionary

from headrace.common.errors import HeadraceError
from headrace.tools.threads import Job, in_thread

HANDLER_SECONDS = 30
_MAX_ABANDONED = 128
"""A thread cannot be stopped, so one that outlives its timeout stays until its function returns."""
_abandoned: WeakKeyDictionary[Callable[..., Any], list[Job]] = WeakKeyDictionary()
_has_own_loop = False


def use_own_loop() -> None:
    """Run async functions on a separate event loop. Only Headrace's own process calls this.

    Inside an application they share its loop, so that they can use its clients.
    """
    global _has_own_loop
    _has_own_loop = True


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    work = partial(function, *args, **kwargs)
    try:
        if not inspect.iscoroutinefunction(function):
            result = await _in_thread(function, work)
            return await _on_loop(lambda: result) if inspect.isawaitable(result) else result
        if _never_awaits(function):  # All its work is synchronous, and may block.
            return await _in_thread(function, lambda: _result_of(work()))
        return await _on_loop(work)
    except (SystemExit, asyncio.CancelledError) as error:
        task = asyncio.current_task()
        if task and task.cancelling():
            raise
        raise RuntimeError(f"it raised {type(error).__name__}") from error


async def _on_loop(work: Callable[[], Awaitable[Any]]) -> Any:
    async def unless_given_up() -> Any:
        if is_given_up:  # Another function blocked the loop for longer than this one's timeout.
            return None
        try:
            return await work()
        except SystemExit as error:  # It would stop the loop.
            raise RuntimeError("it raised SystemExit") from error

    if not _has_own_loop:
        return await work()
    is_given_up = False
    try:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(unless_given_up(), _own_loop()))
    finally:
        is_given_up = True


@cache
def _own_loop() -> asyncio.AbstractEventLoop:
    """One loop for all functions, because they may share a client that is bound to a loop."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="headrace-tools", daemon=True).start()
    return loop


async def _in_thread(function: Callable[..., Any], work: Callable[[], Any]) -> Any:
    hanging = _abandoned[function] = [each for each in _abandoned.get(function, ()) if not each.has_returned]
    if len(hanging) >= _MAX_ABANDONED:
        message = (
            f"{function.__name__} was not called, because {len(hanging)} earlier calls have not returned."
        )
        raise HeadraceError("overloaded", message, transient=True)
    job = in_thread(work)
    try:
        return await job.future
    except asyncio.CancelledError:
        _abandoned[function].append(job)
        raise


def _never_awaits(function: Callable[..., Any]) -> bool:
    return inspect.isfunction(function) and _needs_no_loop(function.__code__)


@lru_cache(maxsize=1024)
def _needs_no_loop(code: CodeType) -> bool:
    starts_tasks = not {"asyncio", "create_task"}.isdisjoint(code.co_names)
    return not starts_tasks and all(each.opname != "YIELD_VALUE" for each in dis.get_instructions(code))


def _result_of(coroutine: Any) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as end:
        return end.value
