"""Finds the run that keeps killing the process, and fails it, without failing or slowing the others.

A run can kill the process in its own steps, which it takes as soon as it is restarted, or in a call.
`Run.recoveries` and `Run.interruptions` count the restarts for these two cases.
"""

import asyncio
import logging
from typing import TYPE_CHECKING

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine import ending
from headrace.engine.fair_semaphore import FairSemaphore

if TYPE_CHECKING:
    from headrace.engine.core import Engine
    from headrace.engine.run import Run

log = logging.getLogger("headrace")
_SUSPECT_STEPS_AFTER = 2
_HEAD_START_SECONDS = 0.1
_SUSPECT_CALLS_AFTER = 3
_MORE_FOR_OUR_OWN_CALLS = 10
"""A request or model call is far less likely to be the cause than a project's own Python."""
_WIDENING = 7


async def restart(engine: "Engine", runs: list["Run"]) -> None:
    """Launch stored runs in order. A run whose steps may cause the crashes first runs alone for a moment."""
    interrupted = [run for run in runs if run.was_interrupted]
    suspects = {run for run in interrupted if run.recoveries >= _SUSPECT_STEPS_AFTER}
    for run in interrupted:
        run.recoveries += run not in suspects
        run.wake("")
    if interrupted:
        await engine.journal.commit()
    for run in runs:
        if run not in suspects:
            engine.dispatcher.launch(run)
        elif run.is_launched or run.has_ended:
            continue
        elif run.recoveries >= limits.RECOVERIES:
            ending.fail_without_running(run, _crash_loop(run.recoveries + 1))
        else:
            await _try_steps(engine, run)


async def _try_steps(engine: "Engine", run: "Run") -> None:
    run.recoveries += 1
    run.touch()
    await engine.journal.commit()
    engine.dispatcher.launch(run)
    for _ in range(int(_HEAD_START_SECONDS * 1000)):
        if not run.recoveries or run.has_ended:
            break
        await asyncio.sleep(0.001)


class SuspectCalls:
    """Isolates calls that many restarts have interrupted.

    They run one at a time, and then in ever larger groups as they prove harmless.
    """

    def __init__(self, engine: "Engine") -> None:
        self._semaphore = FairSemaphore(1)
        self._under_way: list[Run] = []

    async def close(self) -> None:
        """It holds nothing that must be closed."""

    async def admit(self, run: "Run", *, is_project_code: bool) -> None:
        """Wait until an interrupted call may be made again, or raise `crash_loop`.

        Commit before making the call, so that the count survives another crash.
        """
        restarts = run.interruptions - (0 if is_project_code else _MORE_FOR_OUR_OWN_CALLS)
        if restarts >= limits.RECOVERIES and run.was_alone:
            raise _crash_loop(run.interruptions + 1)
        if restarts >= _SUSPECT_CALLS_AFTER:
            if self._semaphore.capacity == 1 and not self._under_way:
                log.warning(
                    "Restarts keep cutting off the same calls. They go a few at a time, to find the cause."
                )
            await self._semaphore.acquire()
            self._note([*self._under_way, run])
        run.interruptions += 1

    def release(self, run: "Run") -> None:
        if run in self._under_way:
            self._note([each for each in self._under_way if each is not run])
            self._semaphore.capacity += _WIDENING
            self._semaphore.release()

    def _note(self, under_way: list["Run"]) -> None:
        self._under_way = under_way
        for run in under_way[:1] + under_way[-1:]:
            run.was_alone = len(under_way) == 1
            run.touch()


def _crash_loop(times: int) -> HeadraceError:
    return HeadraceError(
        "crash_loop", f"Headrace stopped {times} times on this run. Fix the cause, then retry it."
    )
