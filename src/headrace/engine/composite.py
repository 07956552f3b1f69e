"""Middleware for an effect that is made of further effects, such as a browser task.

It applies the `onceKey` to the whole, and records a failure that comes after some parts have acted.
"""

from collections.abc import Awaitable, Callable
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import once, repeats
from headrace.engine.effects import Effect, EffectCall, Handler, Once
from headrace.engine.step import Step
from headrace.store.rows import OnceRow

_FIRST_POLL, _LONGEST_POLL = 1, 60
"""Seconds between checks of an earlier run that has the key."""


def run_composite(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    may_have_acted = call.effect.parts_may_have_acted
    # A failed record means that it was refused as a repeat.
    if may_have_acted is None or (call.record and call.record.phase == "failed"):
        return call_next(call)
    return _perform(call, may_have_acted)


async def _perform(call: EffectCall, may_have_acted: Callable[[], bool]) -> Any:
    try:
        return await _at_most_once(call, may_have_acted)
    except HeadraceError:
        if may_have_acted():
            repeats.note_partial_action(call)
        raise


async def _at_most_once(call: EffectCall, may_have_acted: Callable[[], bool]) -> Any:
    step, key = call.step, call.render_once()
    if key is None:
        return await call.effect.call("")
    while True:
        async with step.lock("once", "composite", *key):
            earlier = await once.find(step.run, key)
            if not (earlier and await _is_under_way(step, earlier)):
                return await _use_key(call, key, earlier, may_have_acted)
        now = step.engine.clock.now()
        seconds = min(_FIRST_POLL + now - step.run.arrived, _LONGEST_POLL)
        await step.pause(step.key("once.turn"), "running", now + seconds)


async def _is_under_way(step: Step, earlier: OnceRow) -> bool:
    """Whether the earlier run is unfinished.

    While it waits for a person it releases the lock, but is not done.
    """
    if earlier.result or earlier.run == step.run.id:
        return False
    return await repeats.is_run_unfinished(step, earlier.run)


async def _use_key(
    call: EffectCall, key: Once, earlier: OnceRow | None, may_have_acted: Callable[[], bool]
) -> Any:
    step, run, task = call.step, call.step.run, call.effect
    if (earlier and (earlier.run != run.id or earlier.result)) or step.key("once") in run.latest:
        # The rest of the chain returns the stored result, or asks a person about the interrupted task.
        try:
            question = Effect(task.kind, task.name, {"action": "once"}, _not_done, task.policy, is_part=True)
            return await step.effect("once", question)
        except HeadraceError as error:
            if error.code != "not_done":
                raise
    once.take(run, key)
    try:
        output = await task.call("")
    except HeadraceError:
        if not may_have_acted():
            once.free(run, key)
        raise
    once.conclude(run, step.key("once.done"), key, "done", output)
    return output


async def _not_done(_: str) -> None:
    raise HeadraceError("not_done", "The earlier task did not happen, so it is done now.")
