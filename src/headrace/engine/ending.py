"""What happens when a run has nothing left to do."""

from typing import TYPE_CHECKING

from headrace.engine.log import response_of, unstorable
from headrace.flow.node import AnyNode
from headrace.tools.events import ErrorEvent, Event, TurnEndEvent
from headrace.values import pack

if TYPE_CHECKING:
    from headrace.engine.run import Run


def conclude(run: "Run") -> None:
    session = run.session
    if run.waits_on and not run.error:
        _require_storable_outputs(run, run.waits_on)
    if run.is_cancelled or run.error:
        _end_badly(run)
    elif run.is_disqualified:
        run.status = "disqualified"
    elif run.waits_on:
        run.status = "waiting"
        session.waiting, session.waiting_trigger = run.waits_on.id, run.trigger.id
        session.outputs = run.root.outputs
        session.keep()
    else:
        run.status = "completed"
        if session.waiting_trigger and session.waiting_trigger == run.trigger.id:
            session.waiting, session.waiting_trigger, session.outputs = None, None, {}
            session.save()
    run.wake_at = None
    run.touch()
    if run.engine.toolbox.handlers:
        response, memory = response_of(run.replies), dict(session.memory)
        run.notify(Event.TURN_END, TurnEndEvent, status=run.status, response=response, memory=memory)


def set_aside(run: "Run") -> None:
    message = f"Headrace stopped {run.recoveries + 1} times on this run. Mend the cause, then retry it."
    run.error = {"code": "crash_loop", "message": message, "node": run.root.ready[0].node.name}
    conclude(run)


def _require_storable_outputs(run: "Run", waiting: AnyNode) -> None:
    """They are stored with the session, where a fault would fail the commit of every run."""
    try:
        pack(run.root.outputs)
    except TypeError as error:
        run.error = unstorable(error, waiting.name)


def _end_badly(run: "Run") -> None:
    """The conversation goes on waiting where it was, unless this turn has acted.

    Then the next message starts at the trigger, because from the wait it would lead to the same action again.
    """
    session = run.session
    run.status = "cancelled" if run.is_cancelled else "failed"
    run.turns_at_end = session.length
    if run.has_acted and session.waiting and session.waiting_trigger == run.trigger.id:
        session.waiting = None
        session.save()
    if run.error:
        run.notify(Event.ERROR, ErrorEvent, **{name: run.error[name] for name in ("node", "code", "message")})
