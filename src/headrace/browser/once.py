"""`onceKey` for a whole task, which is many effects and so cannot pass through the door as one."""

from collections.abc import Awaitable, Callable
from typing import Any

from headrace.engine.effects import Effect, conclude
from headrace.engine.step import Step
from headrace.engine.store import OnceRow
from headrace.errors import HeadraceError
from headrace.flow.schema import EffectPolicy


async def once(step: Step, policy: EffectPolicy, work: Callable[[], Awaitable[Any]]) -> Any:
    if not policy.once_key:
        return await work()
    key = (step.node.id, policy.once_key.render(step))
    async with step.hold("browser task", *key):
        earlier = await step.engine.store.find(OnceRow, *key)
        if (
            any(row.run != step.run.id or row.result for row in earlier)
            or step.key("once") in step.run.latest
        ):
            # The door returns the stored result, or has a person say what became of a task that was left.
            try:
                return await step.effect(
                    "once", Effect("browser", key[0], {"action": "once"}, _not_done, policy)
                )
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
