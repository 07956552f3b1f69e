"""Asks an operator to approve exact arguments, and keeps the record of what was decided."""

from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.engine import ids
from headrace.store.rows import ApprovalRow
from headrace.tools.events import ApprovalEvent, Event

if TYPE_CHECKING:
    from headrace.engine.run import Run
    from headrace.engine.step import Step

Approval = dict[str, Any]
"""`status` and the `arguments` that it is about, and once decided, `by` and `note`."""


async def ask(step: "Step", name: str, summary: str, arguments: Any, expires: float | None) -> Approval:
    """Wait for the decision. Act on the arguments that come back, which are those that the operator saw."""
    run, key, now = step.run, step.key(name), step.engine.clock.now
    if key not in run.latest or run.latest[key].data["status"] == "withdrawn":
        step.raise_if_stopped()
        shown = step.engine.secrets.scrub({"summary": summary, "arguments": arguments})
        expires_at = expires and now() + expires
        approval = {"id": step.engine.ids.next(), "node": step.node.name, "expiresAt": expires_at, **shown}
        _save(run, key, approval | {"status": "pending"})
        details = {"id": ids.show(approval["id"]), "node": step.node.name, "expires_at": expires_at}
        run.notify(Event.APPROVAL, ApprovalEvent, **details, **shown)
    while (approval := run.latest[key].data)["status"] == "pending":
        if _is_overdue(run, approval):
            _save(run, key, approval | {"status": "expired"})
        else:
            try:
                await step.pause(key, "approval", approval["expiresAt"])
            except HeadraceError:
                _save(run, key, approval | {"status": "withdrawn"})
                raise
    return dict(approval)


def decide(run: "Run", key: str, approved: bool, by: str | None, note: str | None) -> None:
    approval = run.latest[key].data
    if approval["status"] != "pending" or _is_overdue(run, approval):
        raise already("expired" if approval["status"] == "pending" else approval["status"])
    _save(run, key, approval | {"status": "approved" if approved else "rejected", "by": by, "note": note})
    run.wake(key)


def already(status: str) -> HeadraceError:
    return HeadraceError("conflict", f"This approval is already {status}.")


def _is_overdue(run: "Run", approval: Approval) -> bool:
    return approval["expiresAt"] is not None and run.engine.clock.now() >= approval["expiresAt"]


def _save(run: "Run", key: str, approval: Approval) -> None:
    at = run.record(key, "asked", approval).at
    status = approval["status"]
    details = {name: approval.get(name) for name in ("summary", "arguments", "by", "note")}
    place = (approval["id"], run.id, key, run.trigger.flow.id, approval["node"])
    decided_at = None if status == "pending" else at
    run.journal.put(
        ApprovalRow(*place, status, approval["expiresAt"], decided_at, run.customer, pack(details))
    )
