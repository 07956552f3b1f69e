"""Hands a chat to staff: the flow falls silent, and they write to the customer until they hand it back."""

from typing import TYPE_CHECKING, Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message
from headrace.common.values import pack
from headrace.engine import speech, staff
from headrace.engine.step import Step
from headrace.store.chats import HandoverRow

if TYPE_CHECKING:
    from headrace.engine.run import Run

Handover = dict[str, Any]
"""`status` and `summary`, and once it has ended, `by`, `note` and the `messages` that were written meanwhile."""
_NAME = "handover"
_BEGINS = "A member of staff takes over. The assistant's messages are theirs until they hand back."
_ENDS = {
    "returned": "Staff have handed the conversation back to you.",
    "expired": "Staff did not answer in time, so the conversation is back with you.",
    "withdrawn": "The hand-over was cancelled, so the conversation is back with you.",
}


async def hand_over(step: Step, summary: str, expires: float | None, recipient: list[str] | None) -> Handover:
    """Wait until staff hand the chat back, or have been silent for `expires` seconds."""
    run, key = step.run, step.key(_NAME)
    if key not in run.latest or run.latest[key].data["status"] == "withdrawn":
        _open(step, summary, expires, recipient)
    try:
        while True:
            _say_what_staff_wrote(step)
            if (handover := run.latest[key].data)["status"] != "open":
                break
            if handover["expiresAt"] and run.now() >= handover["expiresAt"]:
                _save(run, key, handover | {"status": "expired"})
            else:
                await step.pause(key, "handover", handover["expiresAt"], yields_session=True)
    except HeadraceError:
        _save(run, key, run.latest[key].data | {"status": "withdrawn"})
        await _close(step)
        raise
    return await _close(step)


def is_with_staff(step: Step) -> bool:
    return step.session.handover is not None and step.engine.is_unfinished(step.session.handover)


def write(run: "Run", key: str, message_id: str, text: str, by: str | None) -> None:
    """Record a message from staff, which the run says when it wakes. Each `message_id` is said once."""
    if (name := f"{key}.message.{message_id}") in run.latest:
        if run.latest[name].data["text"] != text:
            raise HeadraceError("conflict", "Another message has this id. Use a new id for each message.")
        return
    handover = _require_open(run, key)
    run.record(name, "noted", {"text": text, "by": by})
    _save(run, key, handover | {"expiresAt": handover["expires"] and run.now() + handover["expires"]})
    run.wake(key)


def hand_back(run: "Run", key: str, by: str | None, note: str | None) -> None:
    _save(run, key, _require_open(run, key) | {"status": "returned", "by": by, "note": note})
    run.wake(key)


def already(status: str) -> HeadraceError:
    return HeadraceError("conflict", f"This hand-over has ended: it is {status}.")


def _open(step: Step, summary: str, expires: float | None, recipient: list[str] | None) -> None:
    run, session = step.run, step.session
    step.raise_if_stopped()
    if not run.trigger.is_chat:
        raise HeadraceError(
            "no_channel", "Staff can take over only a conversation that began at a chatTrigger."
        )
    if is_with_staff(step):
        raise HeadraceError("conflict", "The conversation is with staff already.")
    speech.withdraw_provisional(run)
    speech.give_notice(run, "handover")
    session.keep()
    staff.tell_models([session], _BEGINS)
    session.handover, summary = run.id, step.engine.secrets.scrub(summary)
    handover = {"id": step.engine.ids.next(), "node": step.node.name, "summary": summary, "status": "open"}
    times = {"expires": expires, "expiresAt": expires and run.now() + expires}
    said = len(_written_by_staff(step))  # A retried run opens its hand-over again.
    _save(run, step.key(_NAME), handover | times | {"firstTurn": session.length, "said": said})
    staff.notify(step, recipient, "A customer is waiting for a person", summary)


def _written_by_staff(step: Step) -> list[str]:
    return [record.data["text"] for record in step.records_under(f"{_NAME}.message.")]


def _say_what_staff_wrote(step: Step) -> None:
    run, key = step.run, step.key(_NAME)
    written, handover = _written_by_staff(step), run.latest[key].data
    if unsaid := written[handover["said"] :]:
        for text in unsaid:
            speech.say(run, text, sender="staff")
            step.session.append([{"role": "assistant", "content": text}])
        run.record(key, "asked", handover | {"said": len(written)})


async def _close(step: Step) -> Handover:
    run, session, key = step.run, step.session, step.key(_NAME)
    handover: Handover = run.latest[key].data
    if "messages" in handover:
        return handover
    if session.bookmark:  # The run must know what was said meanwhile.
        session.bookmark.later_turns = []
    await session.load_turns()
    messages: list[Message] = [
        {"role": message["role"], "content": message["content"]}
        for number, turn in session.turns.items()
        for message in turn
        if number >= handover["firstTurn"] and message["role"] in ("user", "assistant") and message["content"]
    ]
    status, note = handover["status"], handover.get("note")
    ending = _ENDS[status] + (f" Their note for you: {note}" if note else "")
    is_answered = bool(messages) and messages[-1]["role"] == "assistant"
    async with staff.conversations(step) as conversations:
        for conversation in conversations:
            # A model that asked for the hand-over gets all this as its call's result, if there is one.
            if status == "withdrawn" or not conversation.has_partial_turn:
                if conversation is not session:
                    conversation.append([{"role": "system", "content": _BEGINS}, *messages])
                conversation.append([{"role": "system", "content": ending}])
        session.handover = None
        run.owed_notice = "unanswered" if status == "expired" and not is_answered else None
        session.save()
        closed: Handover = run.record(key, "asked", handover | {"messages": messages}).data
    return closed


def _require_open(run: "Run", key: str) -> Handover:
    handover: Handover = run.latest[key].data
    if handover["status"] != "open":
        raise already(handover["status"])
    return handover


def _save(run: "Run", key: str, handover: Handover) -> None:
    run.record(key, "asked", handover)
    customer = {"customerName": run.trigger.about_customer(run.input).get("name")}
    details = pack({name: handover.get(name) for name in ("summary", "by", "note")} | customer)
    place = (handover["id"], run.id, key, run.trigger.flow.id, handover["node"], run.session.id)
    run.journal.put(HandoverRow(*place, run.customer, handover["status"], handover["expiresAt"], details))
