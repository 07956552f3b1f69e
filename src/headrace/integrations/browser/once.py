"""Middleware for a whole task, which is many effects: its `onceKey`, and what it leaves behind if it fails."""

from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import once, repeats
from headrace.engine.effects import Effect, EffectCall, Handler, Once
from headrace.engine.step import Step
from headrace.store.rows import OnceRow, RunRow

_FIRST_LOOK, _LONGEST_LOOK = 1, 60
"""Seconds between looks at an earlier run that has the key."""


async def whole_task(call_next: Handler, call: EffectCall) -> Any:
    if not call.effect.is_composite:
        return await call_next(call)
    if call.record and call.record.phase == "failed":  # It has been refused as a repeat.
        return await call_next(call)
    try:
        return await _at_most_once(call)
    except HeadraceError:
        if _may_have_sent(call.step):
            repeats.note_partial_action(call)
        raise


async def _at_most_once(call: EffectCall) -> Any:
    step, key = call.step, call.render_once()
    if key is None:
        return await call.effect.call("")
    while True:
        async with step.hold("browser task", *key):
            earlier = await once.find(step.run, key)
            if not (earlier and await _is_still_at_it(step, earlier)):
                return await _take_up(call, key, earlier)
        now = step.engine.clock.now()
        seconds = min(_FIRST_LOOK + now - step.run.arrived, _LONGEST_LOOK)
        await step.pause(step.key("once.turn"), "running", now + seconds)


async def _is_still_at_it(step: Step, earlier: OnceRow) -> bool:
    """A run that waits for a person lets go of the lock, but its task is not over."""
    if earlier.result or earlier.run == step.run.id:
        return False
    return any(not row.has_ended for row in await step.engine.store.find(RunRow, earlier.run))


async def _take_up(call: EffectCall, key: Once, earlier: OnceRow | None) -> Any:
    step, run, task = call.step, call.step.run, call.effect
    if (earlier and (earlier.run != run.id or earlier.result)) or step.key("once") in run.latest:
        # The rest of the chain returns the stored result, or has a person say what became of a task that was left.
        try:
            question = Effect("browser", task.name, {"action": "once"}, _not_done, task.policy, is_part=True)
            return await step.effect("once", question)
        except HeadraceError as error:
            if error.code != "not_done":
                raise
    once.take(run, key)
    try:
        output = await task.call("")
    except HeadraceError:
        if not _may_have_sent(step):
            once.free(run, key)
        raise
    once.conclude(run, step.key("once.done"), key, "done", output)
    return output


async def _not_done(_: str) -> None:
    raise HeadraceError("not_done", "The earlier task did not happen, so it is done now.")


def _may_have_sent(step: Step) -> bool:
    records = (each for each in step.run.latest.values() if each.key.startswith(step.key("model.")))
    return any(
        each.phase == "unknown"
        or each.data is None
        or (
            isinstance(each.data, dict)
            and (each.data.get("sent") or each.data.get("code") == "outcome_unknown")
        )
        for each in records
    )
