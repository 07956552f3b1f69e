"""An operator's commands on a run or a conversation. Each returns once the change is on disk."""

from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, TypeVar

from headrace.common.errors import HeadraceError
from headrace.engine import approvals, effects, ending, handovers, ids, loop, once
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.engine.run import Run, interrupt
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode
from headrace.store.chats import HandoverRow
from headrace.store.memories import SummaryRow
from headrace.store.rows import UNFINISHED, ApprovalRow, ConversationKey, ConversationRow, RunRow, TurnRow

P = ParamSpec("P")
T = TypeVar("T")
COMMANDS: dict[str, Callable[..., Awaitable[Any]]] = {}
"""The commands by name. A cluster stores the name, so it must not change."""


def command(
    function: Callable[Concatenate[Engine, P], Awaitable[T]],
) -> Callable[Concatenate[Backend, P], Coroutine[Any, Any, T]]:
    """Register a command.

    It may run in another process, so it takes positional plain values, and returns one.
    """
    COMMANDS[function.__name__] = function

    async def send(backend: Backend, /, *arguments: P.args, **named: P.kwargs) -> T:
        assert not named
        return await backend.execute(function, *arguments)

    return send


@command
async def cancel(engine: Engine, run_id: int) -> None:
    """Cancel a run. An action in progress finishes, so that its outcome is known."""

    def stop(run: Run) -> None:
        _require(run, run.status in UNFINISHED, "cancelled")
        run.is_cancelled = True
        if run.has_ended:
            run.end("cancelled")
            return
        loop.halt(run.root, effects.stopped())
        interrupt(run.cancellable_calls)
        interrupt(run.waiting_for_slots)
        run.wake("")
        if not run.is_launched and len(run.entries) == 1 and not run.records:
            ending.conclude(run)

    await engine.dispatcher.change(run_id, stop)


@command
async def retry(engine: Engine, run_id: int) -> None:
    """Continue from the step that failed. Effects that finished are not repeated."""

    def reopen(run: Run) -> None:
        if run.status == "uncertain":
            raise HeadraceError("conflict", "An action of this run may have happened. Resolve that instead.")
        _require(run, run.status == "failed" and bool(run.root.ready), "retried")
        if engine.dispatcher.queues[run.session.key]:
            raise HeadraceError(
                "conflict", "Its session has an unfinished run. Retry it once that has ended."
            )
        if turns and turns != run.turns_at_end and any(node.waits_for_user for node in _downstream(run)):
            raise HeadraceError(
                "conflict", "Its conversation has gone on since, so this turn cannot be retried."
            )
        engine.dispatcher.require_room(run)
        run.reopen()
        engine.dispatcher.admit(run)

    rows = await engine.store.find(RunRow, run_id)
    sessions = [await engine.store.find(ConversationRow, *row.session_key) for row in rows]
    turns = sum(session.turns for found in sessions for session in found)
    await engine.dispatcher.change(run_id, reopen)


@command
async def resolve(
    engine: Engine, run_id: int, happened: bool, result: Any = None, key: str | None = None
) -> None:
    """Say whether an uncertain effect happened. If so `result` is its result, and if not it is tried again."""

    def settle(run: Run) -> None:
        unknown = [record for record in run.unsettled if key in (None, record.key)]
        _require(run, bool(unknown) and run.status in UNFINISHED, "resolved")
        if len(unknown) > 1:
            keys = ", ".join(record.key for record in unknown)
            raise HeadraceError("conflict", f"Several effects are uncertain. Name one of them: {keys}")
        record = unknown[0]
        if run.has_ended:
            engine.dispatcher.require_room(run)
        if happened:
            once.conclude(run, record.key, record.data["once"], "done", engine.secrets.scrub(result))
        else:  # The onceKey is left as it is, because another run may have completed it meanwhile.
            run.record(record.key, "cleared", {"overrules": record.data["blames"]})
        if not run.has_ended:
            run.wake(record.key)
        elif record.key in run.failed_records:
            run.reopen()
            engine.dispatcher.admit(run)
        else:  # The run followed an error edge, and continued without this effect.
            went_on_without.append((run, record.data["once"]))
            run.end(ending.final_status(run))

    went_on_without: list[tuple[Run, effects.Once | None]] = []
    await engine.dispatcher.change(run_id, settle)
    for run, once_key in went_on_without:
        if once_key and not happened:
            await once.free_if_own(run, once_key)


async def decide(
    engine: Backend, approval_id: int, approved: bool, by: str | None, note: str | None
) -> ApprovalRow:
    row = await find_approval(engine, approval_id)
    if row.status != "pending":
        raise approvals.already(row.status)
    await _decide(engine, row.run, row.effect, approved, by, note)
    return await find_approval(engine, approval_id)


@command
async def _decide(
    engine: Engine, run_id: int, key: str, approved: bool, by: str | None, note: str | None
) -> None:
    await engine.dispatcher.change(run_id, lambda run: approvals.decide(run, key, approved, by, note))


async def find_approval(engine: Backend, approval_id: int) -> ApprovalRow:
    for row in await engine.store.find(ApprovalRow, approval_id):
        return row
    raise ids.not_found(ids.show(approval_id), "approval")


async def write_to_customer(
    engine: Backend, handover_id: int, message_id: str, text: str, by: str | None
) -> None:
    """Send a message in a chat that staff have taken over. The same `message_id` sends it only once."""
    row = await _find_open_handover(engine, handover_id)
    await _write_to_customer(engine, row.run, row.step, message_id, text, by)


@command
async def _write_to_customer(
    engine: Engine, run_id: int, key: str, message_id: str, text: str, by: str | None
) -> None:
    await engine.dispatcher.change(run_id, lambda run: handovers.write(run, key, message_id, text, by))


async def hand_back(engine: Backend, handover_id: int, by: str | None, note: str | None) -> None:
    row = await _find_open_handover(engine, handover_id)
    await _hand_back(engine, row.run, row.step, by, note)


@command
async def _hand_back(engine: Engine, run_id: int, key: str, by: str | None, note: str | None) -> None:
    await engine.dispatcher.change(run_id, lambda run: handovers.hand_back(run, key, by, note))


async def find_handover(engine: Backend, handover_id: int) -> HandoverRow:
    for row in await engine.store.find(HandoverRow, handover_id):
        return row
    raise ids.not_found(ids.show(handover_id), "hand-over")


async def _find_open_handover(engine: Backend, handover_id: int) -> HandoverRow:
    if (row := await find_handover(engine, handover_id)).status != "open":
        raise handovers.already(row.status)
    return row


@command
async def clear(engine: Engine, *conversation: Any) -> None:
    """Forget the session or history with this key."""
    key = ConversationKey(*conversation)
    async with engine.locks(*key):
        if engine.dispatcher.queues[key]:
            raise HeadraceError("conflict", "The session has an unfinished run. Cancel that first.")
        for table in (ConversationRow, TurnRow, SummaryRow):
            engine.journal.delete(table, *key)
        await engine.journal.commit()


@command
async def erase_state(engine: Engine, customers: list[str]) -> None:
    """Remove what nodes keep between runs for these customers."""
    for customer in customers:
        engine.state.erase(customer)
    await engine.journal.commit()


def _downstream(run: Run) -> set[AnyNode]:
    return reach([run.trigger], lambda node: node.targets)


def _require(run: Run, is_possible: bool, verb: str) -> None:
    if not is_possible:
        raise HeadraceError("conflict", f"The run is {run.status}, so it cannot be {verb}.")
