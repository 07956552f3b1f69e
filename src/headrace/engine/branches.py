"""Work that a node runs inside its own step: concurrent calls, and parts of the graph as subroutines."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, TypeVar

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine import loop, repeats
from headrace.engine.effects import RecordedError, stopped
from headrace.engine.frame import Frame
from headrace.engine.log import Entry
from headrace.engine.step import Step
from headrace.flow.node import AnyNode

T = TypeVar("T")


async def gather(step: Step, calls: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
    """Use this instead of `asyncio.gather`, so that the engine can tell when the whole run waits.

    Every call ends before any error is raised.
    """
    if len(calls) <= 1:
        return [await call() for call in calls]
    results: dict[int, T] = {}
    errors: dict[int, Exception] = {}
    all_ended = asyncio.get_running_loop().create_future()

    async def run_call(index: int) -> None:
        try:
            results[index] = await calls[index]()
        except Exception as error:
            errors[index] = error
        if len(results) + len(errors) == len(calls):
            step.run.resume(all_ended)

    for index in range(len(calls)):
        step.run.spawn(run_call(index))
    await step.run.suspend(all_ended)
    if errors:
        raise _combined_error([errors[index] for index in sorted(errors)])
    return [results[index] for index in range(len(calls))]


async def branch(step: Step, name: str, value: Any, way: str | AnyNode) -> Any:
    """Send `value` from one of this node's ports, or to another node, and return the last output that follows.

    The branch has its own outputs and step limit, and once it has finished it never runs again.
    """
    try:
        return await _branch(step, name, value, way, is_item=False, is_halted=False)
    except RecordedError:  # A model that called it may call it again.
        repeats.note_failed_branch(step, name)
        raise


def last_port(step: Step, name: str) -> str | None:
    """The port on which a finished branch's last output left."""
    return Entry._make(step.run.entries[step.run.latest[step.key(name)].data]).port


async def batch(
    step: Step, values: Sequence[Any], port: str, concurrency: int, *, collects: bool
) -> list[Any | RecordedError]:
    """Run a branch for each value, a few at a time. The first failure halts the others, unless `collects`."""
    run = step.run
    outcomes: list[Any] = [None] * len(values)
    indexes = iter(range(len(values)))
    has_failed = False

    async def work() -> None:
        nonlocal has_failed
        for index in indexes:
            recorded = len(run.records)
            try:
                outcomes[index] = await _branch(
                    step, str(index), values[index], port, is_item=True, is_halted=has_failed
                )
            except RecordedError as error:
                outcomes[index] = RecordedError(error.failure | {"index": index}, error.records)
                if not collects:
                    has_failed = True
                    _halt_branches(step)
                    raise outcomes[index] from None
            # Commit after each item that made a call, so that a crash repeats only the items in progress. An
            # item that made no call only yields to the event loop.
            await (run.journal.commit() if len(run.records) > recorded + 1 else asyncio.sleep(0))

    await gather(step, [work] * min(concurrency, len(values)))
    return outcomes


async def _branch(
    step: Step, name: str, value: Any, way: str | AnyNode, *, is_item: bool, is_halted: bool
) -> Any:
    """Run a branch, or replay its result.

    A halted branch starts nothing new. If it had begun, it is still resumed, so that it can clean up.
    """
    run, key = step.run, step.key(name)
    is_halted = is_halted or step.frame.error is not None
    record = run.latest.get(key)
    if record is None or record.phase == "cleared":
        frame = run.frames.get(f"{key}/")
        if frame is None:
            if is_halted:
                raise stopped()
            frame = (
                Frame.restore(run, {f"{key}/": record.data})[f"{key}/"]
                if record
                else _open(step, key, value, way)
            )
        frame.item = frame.key if is_item else step.frame.item
        await _drive(step, frame, is_halted)
        if frame.error and frame.error.code == "stopped":
            raise stopped()
        del run.frames[frame.key]
        if isinstance(frame.error, RecordedError):
            failure = {
                "failure": frame.error.failure,
                "records": frame.error.records,
                "resume": frame.snapshot(),
            }
            record = run.record(key, "failed", failure)
        else:
            record = run.record(key, "done", frame.last)
            if run.orphaned_actions:
                run.orphaned_actions = tuple(each for each in run.orphaned_actions if each.item != frame.key)
    if record.phase == "failed":
        raise RecordedError(record.data["failure"], (key, *record.data["records"]))
    return run.values[record.data]


def _open(step: Step, key: str, value: Any, way: str | AnyNode) -> Frame:
    if sum(1 for _ in step.frame.lineage()) > limits.BRANCH_DEPTH:
        raise HeadraceError(
            "too_deep", f"Batches and flows call each other more than {limits.BRANCH_DEPTH} deep."
        )
    frame = Frame(step.run, f"{key}/")
    loop.open_branch(Step(step.run, frame, step.node, step.source, step.input, 0), value, way)
    return frame


async def _drive(step: Step, frame: Frame, is_halted: bool) -> None:
    frame.parent, frame.caller, frame.error = step.frame, step, stopped() if is_halted else None
    frame.ended = asyncio.get_running_loop().create_future()
    step.run.frames[frame.key] = frame
    loop.advance(frame)
    await step.run.suspend(frame.ended)


def _halt_branches(step: Step) -> None:
    for frame in list(step.run.frames.values()):
        if frame.error is None and frame.key.startswith(step.key("")):
            loop.halt(frame, stopped())


def _combined_error(errors: Iterable[Exception]) -> Exception:
    """The first error other than `stopped`.

    It carries all errors' records, so that one retry covers them all.
    """
    ordered = sorted(errors, key=lambda error: isinstance(error, HeadraceError) and error.code == "stopped")
    records = tuple(key for error in ordered if isinstance(error, RecordedError) for key in error.records)
    return RecordedError(ordered[0].failure, records) if isinstance(ordered[0], RecordedError) else ordered[0]
