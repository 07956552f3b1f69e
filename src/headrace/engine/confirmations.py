"""Asks the customer to agree to a call. The run waits, and their next message is the answer.

That message starts a run of its own, which wakes the first. Over a webhook it then answers with what the first says.
"""

import re
from typing import TYPE_CHECKING, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.common.values import pack, to_text, unpack
from headrace.engine import once, speech
from headrace.engine.effects import Once
from headrace.engine.incoming import has_message
from headrace.engine.result_waiters import is_settled
from headrace.engine.step import Emit, Step
from headrace.store import chat_queries
from headrace.store.chats import OutboxRow
from headrace.store.rows import NEEDS_OPERATOR

if TYPE_CHECKING:
    from headrace.engine.run import Run

_OPEN_QUESTION = "(confirmation)"
_SECONDS_TO_ANSWER = 86400
_POLL_SECONDS = 2
AGREEMENTS = ("1", "y", "yes", "yes please", "ok", "okay", "sure", "confirm", "confirmed", "go ahead")


class _OpenQuestion(NamedTuple):
    asker: int
    key: str
    """Its record in the asker's log."""
    message: int | None
    """Its message, if it was asked on a channel."""


async def ask(step: Step, name: str, question: str) -> None:
    """Return once the customer has agreed, and raise `not_confirmed` if they do not."""
    run, key = step.run, step.key(name)
    if not (step.is_in_chat and has_message(run.trigger.body(run.input))):
        raise HeadraceError(
            "no_customer", "The call needs the customer's agreement, and this run is no chat."
        )
    async with step.lock("confirmation", run.id):  # An answer must be to one question.
        if key not in run.latest:
            await _open(step, key, question)
        try:
            while (asked := run.latest[key].data)["answer"] is None and run.now() < asked["until"]:
                await step.pause(key, "confirmation", asked["until"], yields_session=True)
        finally:
            if run.latest[key].data["answer"] is None and not run.is_detached:
                await _give_up(run, key)
    if not (asked := run.latest[key].data)["agrees"]:
        answer = f'They wrote: "{asked["answer"]}"' if asked["answer"] else "They did not answer."
        raise HeadraceError("not_confirmed", f"It was not done, because the customer did not agree. {answer}")


async def take_answer(step: Step) -> Emit | None:
    """If the message answers an open question, pass it to the run that asked, and end this turn."""
    run = step.run
    if not (passed_on := step.recorded("answers")):
        if not (run.is_chat_turn and has_message(run.trigger.body(run.input))):
            return None
        place = ("session", run.session.id) if run.has_named_session else ("history", run.history)
        if not (question := await _find(run, *place)):
            return None
        is_reply = await _is_in_reply_to(run, question)
        try:
            await step.engine.dispatcher.change(
                question.asker, lambda asker: _answer(step, asker, question.key, is_reply)
            )
        except HeadraceError as error:
            if error.code not in ("conflict", "not_found"):
                raise
            return None
        passed_on = step.recorded("answers")
    ended = step.skip_turn("It answers the question of an earlier run.")
    if passed_on and not run.chat:
        await _repeat_what_is_said(step, *passed_on.data)
    return ended


def has_answered(step: Step) -> bool:
    return step.recorded("answers") is not None


async def _open(step: Step, key: str, question: str) -> None:
    run, notices = step.run, step.run.trigger.notices
    # A run that staff have let go on may ask while another run's question is open. That one waits its turn.
    earlier = await _find(run, "session", run.session.id)
    displaced = [*earlier] if earlier else None
    step.raise_if_stopped()
    message = step.say(question, choices=[notices.confirm_yes, notices.confirm_no])
    # Without a named session, the next message comes under the same history, or under the id that the reply gives.
    places = [["session", run.session.id]]
    if run.history and not run.has_named_session:
        places.append(["history", run.history])
    until = run.now() + _SECONDS_TO_ANSWER
    run.record(key, "asked", {"places": places, "displaced": displaced, "until": until, "answer": None})
    for place in places:
        once.take(run, _marker(run, *place), pack([run.id, key, message]))


async def _is_in_reply_to(run: "Run", question: _OpenQuestion) -> bool:
    """On a channel, an "OK" may be meant for a later message, or be written while the question has not arrived."""
    asker, _, message = question
    if not (run.chat and message) or run.trigger.pressed_message(run.values[0]) == message:
        return True
    store = run.engine.store
    if any(row.state not in ("sending", "unknown") for row in await store.find(OutboxRow, message)):
        return False
    latest = await chat_queries.latest_to(store.database, run.chat.id, run.chat.customer, before=run.id)
    return latest is not None and (latest.run, latest.sender) == (asker, "agent")


def _answer(step: Step, asker: "Run", key: str, is_reply: bool) -> None:
    run = step.run
    if asker.has_ended or (asked := asker.latest[key]).data["answer"] is not None:
        raise HeadraceError("conflict", "The question is no longer open.")
    # Callers whom the flow tells apart by their histories can name the same session.
    if asker.has_named_session and run.history not in (None, asker.history):
        raise HeadraceError("conflict", "The question was put to someone else.")
    body = run.trigger.body(run.input)
    text = to_text(body if isinstance(body, str) else body["message"])
    words = " ".join(re.findall(r"\w+", text)).casefold()
    is_yes = text == run.trigger.notices.confirm_yes or (words in AGREEMENTS and "?" not in text)
    # A message that was written before the question cannot agree to it.
    _close(asker, key, text or "(nothing)", agrees=is_yes and is_reply and run.arrived >= asked.at)
    step.record("answers", [asker.id, len(asker.replies)])
    asker.wake(key)


async def _give_up(run: "Run", key: str) -> None:
    asked, latest = run.latest[key].data, await _find(run, "session", run.session.id)
    if latest and latest.asker != run.id:  # A newer question has taken its place, and stays open.
        run.record(key, "asked", asked | {"answer": "", "agrees": False})
    else:
        _close(run, key, "", agrees=False)


def _close(run: "Run", key: str, answer: str, *, agrees: bool) -> None:
    asked = run.latest[key].data
    run.record(key, "asked", asked | {"answer": answer, "agrees": agrees})
    for place in asked["places"]:
        once.free(run, _marker(run, *place))
    if (displaced := asked["displaced"]) and run.engine.is_unfinished(displaced[0]):
        once.take(run, _marker(run, "session", run.session.id), pack(displaced))


async def _repeat_what_is_said(step: Step, asker: int, already_said: int) -> None:
    run, engine, key = step.run, step.engine, step.key("answers")
    run_id = run.id
    while not is_settled(result := await engine.stored_result(asker)):
        engine.waiters.add(asker, is_settled, lambda _: engine.wake(run_id, key))
        await step.pause(key, "running", run.now() + _POLL_SECONDS, yields_session=True)
    if result.error and result.has_ended:
        raise HeadraceError(result.error["code"], result.error["message"])
    if result.status in NEEDS_OPERATOR:
        speech.give_notice(run, "pending")
    else:
        run.replies, run.reply = result.replies[already_said:], result.reply


async def _find(run: "Run", kind: str, id: str | None) -> _OpenQuestion | None:
    row = await once.find(run, _marker(run, kind, id))
    # An erasure leaves the row, without its result.
    stored = unpack(row.result) if row and row.result else None
    return _OpenQuestion(*stored) if stored else None


def _marker(run: "Run", kind: str, id: str | None) -> Once:
    """The key under which a conversation's open question is found."""
    return _OPEN_QUESTION, to_text([run.verified_customer, run.trigger.flow.identity, kind, id])
