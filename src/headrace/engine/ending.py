"""What happens when a run has nothing left to do."""

from typing import TYPE_CHECKING

from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.engine import facts, speech
from headrace.engine.conversation import Bookmark
from headrace.engine.log import response_of, unstorable
from headrace.flow.node import AnyNode
from headrace.store.rows import NEEDS_OPERATOR, Status
from headrace.tools.events import ErrorEvent, Event, TurnEndEvent

if TYPE_CHECKING:
    from headrace.engine.run import Run


def conclude(run: "Run") -> None:
    if run.error and is_repeated_request(run, run.error["code"]):
        _end_with_notice(run, "still_pending")
    elif run.error and run.error["code"] == "not_confirmed":
        _end_with_notice(run, "not_confirmed")
    if run.waits_on and not run.error:
        _require_storable_outputs(run, run.waits_on)
    if run.is_cancelled or run.error:
        _end_unsuccessfully(run)
    elif not run.is_disqualified:
        _set_wait(run)
    if run.held_requests and run.session.unsettled:
        for name in run.held_requests:
            run.session.note_unsettled(name, None)
    if run.trigger.is_chat:
        speech.conclude(run)
    run.end(final_status(run))
    if run.engine.toolbox.handlers:
        response, memory = response_of(run.replies), dict(run.session.memory)
        run.notify(Event.TURN_END, TurnEndEvent, status=run.status, response=response, memory=memory)


def end_turn(run: "Run") -> None:
    """End the conversation's turn for a run that lets its session's next runs start, and continues later."""
    session, waits_for_person = run.session, run.status != "running"
    if waits_for_person and not session.bookmark:
        outputs = session.outputs if session.waiting_trigger == run.trigger.identity else {}
        session.bookmark = Bookmark(
            session.memory, outputs, session.waiting, session.length, facts=facts.seen_by(run)
        )
    if run.waits_on:
        _require_storable_outputs(run, run.waits_on)
        if session.bookmark:
            session.bookmark.has_moved_on = True
    # Later messages go to the node that was waiting, unless they would lead to the same action again.
    if not run.error and (run.waits_on or not waits_for_person or run.has_acted):
        _set_wait(run)
    run.waits_on, run.has_ended_turn = None, True
    if run.status in NEEDS_OPERATOR and run.trigger.is_chat:
        speech.announce_wait(run)


def is_repeated_request(run: "Run", code: str) -> bool:
    """Whether an error only means that the user has asked again for what is with staff. That is no failure."""
    return code == "outcome_pending" and run.session.is_kept and run.is_chat_turn


def final_status(run: "Run") -> Status:
    if run.is_cancelled:
        return "cancelled"
    if run.has_acted and run.unsettled:
        return "uncertain"
    if run.error:
        return "failed"
    if run.is_disqualified:
        return "disqualified"
    return "waiting" if run.waits_on else "completed"


def fail_without_running(run: "Run", error: HeadraceError) -> None:
    """Fail a run without taking any of its steps."""
    run.error = {"code": error.code, "message": error.message, "node": run.root.ready[0].node.name}
    conclude(run)


def _set_wait(run: "Run") -> None:
    """Store the node at which the conversation now waits, or clear its wait."""
    session = run.session
    if run.waits_on:
        session.waiting, session.waiting_trigger = run.waits_on.identity, run.trigger.identity
        session.outputs = run.graph.under_stored_names(run.root.outputs)
        session.keep()
    elif session.waiting_trigger == run.trigger.identity and _has_answered_the_wait(run):
        session.waiting, session.waiting_trigger, session.outputs = None, None, {}
        session.save()


def _has_answered_the_wait(run: "Run") -> bool:
    bookmark = run.session.bookmark
    return not (run.keeps_wait or (bookmark.has_moved_on if bookmark else run.has_ended_turn))


def _end_with_notice(run: "Run", notice: speech.Notice) -> None:
    """End a turn that has only stopped short of an action."""
    run.error, run.owed_notice, run.keeps_wait = None, None, not run.has_acted
    speech.withdraw_provisional(run)
    if text := speech.give_notice(run, notice):
        run.session.append([{"role": "assistant", "content": text}])


def _require_storable_outputs(run: "Run", waiting: AnyNode) -> None:
    """Fail this run if its outputs cannot be packed.

    In the session's row they would fail the whole commit.
    """
    try:
        pack(run.root.outputs)
    except TypeError as error:
        run.error = unstorable(error, waiting.name)


def _end_unsuccessfully(run: "Run") -> None:
    """End a failed or cancelled run. The conversation keeps its wait, unless this turn has acted.

    Then the next message starts at the trigger, because from the wait it would lead to the same action again.
    """
    session = run.session
    run.turns_at_end = session.length
    is_own_wait = session.waiting_trigger == run.trigger.identity and _has_answered_the_wait(run)
    if run.has_acted and session.waiting and is_own_wait:
        session.waiting = None
        session.save()
    if run.error:
        run.notify(Event.ERROR, ErrorEvent, **{name: run.error[name] for name in ("node", "code", "message")})
