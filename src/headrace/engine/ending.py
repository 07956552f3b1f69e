"""What happens when a run has nothing left to do."""

from typing import TYPE_CHECKING

from headrace.engine.log import unstorable
from headrace.tools.events import ErrorEvent, Event, TurnEndEvent
from headrace.values import pack

if TYPE_CHECKING:
    from headrace.engine.run import Run


def conclude(run: "Run") -> None:
    """A turn that does not succeed leaves its conversation waiting where it was, unless it has acted.

    Then the next message starts at the trigger, because from the wait it would lead to the same action again.
    """
    session = run.session
    if run.waits_on and not run.error:
        try:
            pack(run.root.outputs)
        except TypeError as error:
            run.error = unstorable(error, run.waits_on.name)
    if run.is_cancelled or run.error:
        run.status = "cancelled" if run.is_cancelled else "failed"
        run.turns_at_end = session.length
        if run.has_acted and session.waiting and session.waiting_trigger == run.trigger.id:
            session.waiting = None
            session.save()
        if run.error:
            run.notify(
                Event.ERROR, ErrorEvent, **{name: run.error[name] for name in ("node", "code", "message")}
            )
    elif run.is_disqualified:
        run.status = "disqualified"
    elif run.waits_on:
        run.status = "waiting"
        session.waiting, session.waiting_trigger, session.outputs = (
            run.waits_on.id,
            run.trigger.id,
            run.root.outputs,
        )
        session.keep()
    else:
        run.status = "completed"
        if session.waiting_trigger == run.trigger.id:
            session.waiting, session.waiting_trigger, session.outputs = None, None, {}
            session.save()
    run.wake_at = None
    run.touch()
    if Event.TURN_END in run.engine.toolbox.handlers:
        response = "\n\n".join(run.replies) or None
        run.notify(
            Event.TURN_END, TurnEndEvent, status=run.status, response=response, memory=dict(session.memory)
        )
