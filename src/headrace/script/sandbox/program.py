"""Decides where each invocation of a script runs: on the event loop if it is quick, in a thread if it is slow.

An invocation changes nothing until its result is applied. So one that proves slow, or that read a variable
which has changed meanwhile, is simply run again.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.script.javascript import encode
from headrace.script.sandbox.instance import EntryPoint, InvocationResult, OutOfTime, Sandbox
from headrace.script.sandbox.variables import Store, Variables

SLOW_SECONDS = 2
MAX_WAITING = 10_000
_THREAD_TRIES = 3

History = Iterable[tuple[EntryPoint, dict[str, Any]]]
"""The earlier invocations for a message, each with the notes that are needed to replay it."""


class Invocation(NamedTuple):
    start: EntryPoint
    message: Callable[[], str] = str
    history: Callable[[], History] = tuple


class Program:
    is_slow = False
    waiting = 0
    """How many invocations are running in the thread, or are queued for it."""

    def __init__(
        self,
        code: str,
        initialize: str,
        settings: dict[str, Any],
        store: Store,
        scopes: Mapping[str, str],
        now: Callable[[], float],
    ) -> None:
        self.sandbox = Sandbox(code, initialize, settings)
        self.variables = Variables(store, scopes, f"{code}\n{initialize}")
        self._now = now
        self._thread_lock = asyncio.Lock()
        self._callbacks: set[int] = set()
        """The timers whose callbacks the sandbox holds, unchanged since their last invocation was applied."""
        self._forgotten: list[int] = []

    def invoke_if_quick(self, invocation: Invocation) -> InvocationResult | None:
        if not self.is_slow and not self.waiting:
            try:
                return self.invoke(invocation, limits.QUICK_SCRIPT_SECONDS)
            except OutOfTime:
                self.is_slow = True
        return None

    def invoke(self, invocation: Invocation, seconds: float = limits.SCRIPT_SECONDS) -> InvocationResult:
        """Run on the event loop, which is blocked meanwhile."""
        return self._prepare(invocation, seconds, with_reads=False)()

    async def invoke_in_thread(self, invocation: Invocation) -> InvocationResult:
        """Run in a thread. Other runs continue meanwhile, and this node's messages stay in order."""
        if self.waiting >= MAX_WAITING:
            raise HeadraceError(
                "overloaded", f"{MAX_WAITING} messages wait for this slow script.", transient=True
            )
        self.waiting += 1
        try:
            async with self._thread_lock:
                for _ in range(_THREAD_TRIES):
                    work, started = self._prepare(invocation, SLOW_SECONDS, with_reads=True), time.monotonic()
                    result = await asyncio.to_thread(work)
                    self.is_slow = time.monotonic() - started > limits.QUICK_SCRIPT_SECONDS / 2
                    if not self.variables.have_changed_since(result):
                        return result
                    self.forget(timer for timer, _, _ in result.timers)
                return self.invoke(invocation, SLOW_SECONDS)
        finally:
            self.waiting -= 1

    def keep(self, timers: Iterable[int]) -> None:
        self._callbacks.update(timers)

    def forget(self, timers: Iterable[int]) -> None:
        for timer in timers:
            self._callbacks.discard(timer)
            self._forgotten.append(timer)

    def _prepare(
        self, invocation: Invocation, seconds: float, *, with_reads: bool
    ) -> Callable[[], InvocationResult]:
        """Gather all that the invocation needs, so that a thread touches nothing but the sandbox."""
        start, is_timer = invocation.start, isinstance(invocation.start, int)
        history = [*invocation.history()] if is_timer and start not in self._callbacks else []
        message = invocation.message() if history or not is_timer else ""
        # An invocation that is abandoned leaves its closure half changed.
        self._callbacks.difference_update([start])
        self.variables.update(self.sandbox)
        header = [start, self._now() * 1000, self._forgotten, None]
        self._forgotten = []

        def work() -> InvocationResult:
            for earlier, notes in history:
                reads = [(kind, name, encode(patch)) for kind, name, patch in notes["reads"]]
                self.sandbox.invoke(
                    [earlier, 0, [], notes | {"reads": reads}], message, seconds, with_reads=False
                )
            return self.sandbox.invoke(header, message, seconds, with_reads=with_reads)

        return work
