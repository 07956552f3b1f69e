"""`onceKey` for a whole task, which is many effects and so cannot pass through the door as one."""

from collections.abc import Awaitable, Callable
from typing import Any

from headrace.engine.effects import Effect, Once, conclude
from headrace.engine.step import Step
from headrace.engine.store import UNFINISHED, OnceRow, RunRow
from headrace.errors import HeadraceError
from headrace.flow.schema import EffectPolicy

_FIRST_LOOK, _LONGEST_LOOK = 1, 60
"""Seconds between looks at an earlier run that has the key."""


async def once(step: Step, policy: EffectPolicy, work: Callable[[], Awaitable[Any]]) -> Any:
    if not policy.once_key:
        return await work()
    key = (step.node.id, policy.once_key.render(step))
    while True:
        async with step.hold("browser task", *key):
            earlier = next(iter(await step.engine.store.find(OnceRow, *key)), None)
            if not (earlier and await _is_still_at_it(step, earlier)):
                return await _take_up(step, policy, work, key, earlier)
        now = step.engine.clock.now()
        seconds = min(_FIRST_LOOK + now - step.run.arrived, _LONGEST_LOOK)
        await step.pause(step.key("once.turn"), "running", now + seconds)


async def _is_still_at_it(step: Step, earlier: OnceRow) -> bool:
    """A run that waits for a person lets go of the lock, but its task is not over."""
    if earlier.result or earlier.run == step.run.id:
        return False
    return any(row.status in UNFINISHED for row in await step.engine.store.find(RunRow, earlier.run))


async def _take_up(
    step: Step, policy: EffectPolicy, work: Callable[[], Awaitable[Any]], key: Once, earlier: OnceRow | None
) -> Any:
    if (earlier and (earlier.run != step.run.id or earlier.result)) or step.key("once") in step.run.latest:
        # The door returns the stored result, or has a person say what became of a task that was left.
        try:
            return await step.effect("once", Effect("browser", key[0], {"action": "once"}, _not_done, policy))
        except HeadraceError as error:
            if error.code != "not_done":
                raise
    step.run.journal.put(OnceRow(*key, step.run.id, None))
    try:
        output = await work()
    except HeadraceError:
        if not _may_have_sent(step):
            step.run.journal.delete(OnceRow, *key)
        raise
    conclude(step.run, step.key("once.done"), key, "done", output)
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
