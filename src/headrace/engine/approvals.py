"""Asks an operator to approve exact arguments, and keeps the record of what was decided."""

from typing import TYPE_CHECKING, Any, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.engine import ids, repeats, staff
from headrace.engine.step import Step
from headrace.store.rows import ApprovalRow
from headrace.tools.events import ApprovalEvent, Event

if TYPE_CHECKING:
    from headrace.engine.run import Run

Approval = dict[str, Any]
"""`status` and the `arguments` that it is about, and once decided, `by` and `note`."""
_OUTCOMES = {
    "approved": 'Staff have approved "{}".',
    "rejected": 'Staff have rejected "{}", so it was not done.',
    "expired": 'Nobody approved "{}" in time, so it was not done.',
    "withdrawn": 'The request for "{}" was withdrawn, so it was not done.',
}
_PENDING = '"{}" waits for staff to approve it, and goes on by itself if they do. Do not ask for it again.'


class Question(NamedTuple):
    """What staff are asked."""

    action: str
    """Its name. A model is told only this, because the rest may be meant for staff alone."""
    summary: str
    arguments: Any
    expires: float | None = None
    recipient: list[str] | None = None
    signature: repeats.Signature | None = None
    """With it, a later turn cannot ask for the same while this is pending."""
    precedes_action: bool = False
    """The action comes in a later step, so its session cannot ask for the same until the run has ended."""


async def ask(step: Step, name: str, question: Question) -> Approval:
    """Wait for the decision. Act on the arguments that come back, which are those that the operator saw."""
    run, key = step.run, step.key(name)
    if key not in run.latest or run.latest[key].data["status"] == "withdrawn":
        await _open(step, name, question)
    try:
        while (approval := run.latest[key].data)["status"] == "pending":
            if _is_overdue(run, approval):
                _save(run, key, approval | {"status": "expired"})
            else:
                await step.pause(key, "approval", approval["expiresAt"], yields_session=step.is_in_chat)
    except HeadraceError:
        _save(run, key, approval | {"status": "withdrawn"})
        await _close(step, name, question)
        raise
    await _close(step, name, question)
    return dict(approval)


async def _open(step: Step, name: str, question: Question) -> None:
    run, engine = step.run, step.engine
    if refusal := step.recorded(f"{name}.refused"):  # A replay must give the model the same result.
        raise HeadraceError("outcome_pending", refusal.data)
    async with staff.conversations(step) as conversations:
        step.raise_if_stopped()
        try:
            if question.signature:
                await repeats.claim_request(step, name, conversations, question.signature)
        except HeadraceError as error:
            step.record(f"{name}.refused", error.message)
            raise
        staff.tell_models(conversations, _PENDING.format(question.action))
        shown = engine.secrets.scrub({"summary": question.summary, "arguments": question.arguments})
        expires_at = question.expires and engine.clock.now() + question.expires
        approval = {"id": engine.ids.next(), "node": step.node.name, "expiresAt": expires_at, **shown}
        _save(run, step.key(name), approval | {"status": "pending"})
        details = {"id": ids.show(approval["id"]), "node": step.node.name, "expires_at": expires_at}
        run.notify(Event.APPROVAL, ApprovalEvent, **details, **shown)
        staff.notify(step, question.recipient, "Approval needed", shown["summary"])


async def _close(step: Step, name: str, question: Question) -> None:
    approval = step.run.latest[step.key(name)].data
    if (closed := step.recorded(f"{name}.closed")) and closed.data == approval["id"]:
        return
    async with staff.conversations(step) as conversations:
        is_held = question.precedes_action and approval["status"] == "approved"
        repeats.release_request(
            step, name, [each for each in conversations if not is_held or each is not step.session]
        )
        if is_held:
            step.run.held_requests = [*step.run.held_requests, f"{step.run.id} {step.key(name)}"]
        staff.tell_models(conversations, _OUTCOMES[approval["status"]].format(question.action))
        if approval["status"] in ("rejected", "expired"):
            step.run.owed_notice = "declined"
        step.record(f"{name}.closed", approval["id"])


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
