"""`onceKey`: an effect happens once for each key, across runs and customers.

Only one customer gets its result.
"""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from headrace.common.values import pack
from headrace.engine.effects import EffectCall, Handler, Once
from headrace.engine.log import Phase, StoredRun
from headrace.store.rows import OnceRow, RunRow

if TYPE_CHECKING:
    from headrace.engine.run import Run


def lock_once_key(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    call.once = call.render_once() if call.effect.policy.once_key and not call.is_concluded else None
    return _holding(call.once, call_next, call) if call.once else call_next(call)


async def _holding(once: Once, call_next: Handler, call: EffectCall) -> Any:
    async with call.step.lock("once", *once):
        return await call_next(call)


async def find(run: "Run", once: Once) -> OnceRow | None:
    return next(iter(await run.engine.store.find(OnceRow, *_key(run, once))), None)


async def is_for_same_customer(call: EffectCall, earlier: OnceRow) -> bool:
    """Whether the earlier use of the key was for the customer of this call, who may then have its result."""
    run, store = call.step.run, call.step.engine.store
    if earlier.run == run.id or earlier.customer != run.customer:
        return earlier.run == run.id
    if run.customer:
        # A caller may name any session, even where the flow decides which history is theirs.
        has_other_history = not run.verified_customer and run.history not in (None, run.customer)
        rows = await store.find(RunRow, earlier.run) if run.is_guest or has_other_history else ()
        if has_other_history and not any(row.history in (None, run.history) for row in rows):
            return False
        return not (run.is_guest and any(row.verified_customer for row in rows))
    if not (run.is_public or (run.trigger.emits_request and call.step.is_chosen_by_model)):
        return True
    # Only the arguments distinguish such callers, and a tool may have verified those.
    if not await store.find(RunRow, earlier.run):
        return False
    records = (await StoredRun.load(store, earlier.run)).records
    arguments = run.engine.secrets.scrub(call.effect.arguments)
    return any(record.phase == "started" and record.data["arguments"] == arguments for record in records)


def take(run: "Run", once: Once, result: bytes | None = None) -> None:
    run.journal.put(OnceRow(*_key(run, once), run.id, run.customer, result))


def free(run: "Run", once: Once) -> None:
    run.journal.delete(OnceRow, *_key(run, once))


async def free_if_own(run: "Run", once: Once) -> None:
    """Free a key that this run took and did not use, unless another has used it since."""
    async with run.engine.locks("once", *once):
        row = await find(run, once)
        if row and row.run == run.id and row.result is None:
            free(run, once)
            await run.journal.commit()


def conclude(run: "Run", key: str, once: Once | None, phase: Phase, data: Any = None) -> None:
    """Record how an attempt ended, for this run and for later ones with the same `onceKey`."""
    run.record(key, phase, data)
    if once and phase == "done":
        take(run, once, pack(data))
    elif once:
        free(run, once)


def _key(run: "Run", once: Once) -> tuple[str, str]:
    return once[0], run.engine.digest(once[1])
