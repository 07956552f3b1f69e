"""The run loop: take the next step, run its node, route its outputs. It knows no node type."""

import logging
from collections.abc import Coroutine
from types import CoroutineType
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import ending, repeats, routing, slow_scripts, speech
from headrace.engine.effects import RecordedError, stopped
from headrace.engine.frame import Frame
from headrace.engine.log import EntryKind, overlaid
from headrace.engine.step import Emit, Go, Overlay, Step
from headrace.flow.node import AnyNode

log = logging.getLogger("headrace")
_RESULT_TYPES = frozenset({Overlay, Go, Emit, CoroutineType})
"""The types that a node may return in place of a plain output."""


def advance(frame: Frame) -> None:
    """Take every step that can be taken without waiting. No commit can come between them."""
    run, ready = frame.run, frame.ready
    now, listener = run.now, run.listener
    step_limit, slow = run.trigger.flow.step_limit, run.graph.slow_scripts
    while ready or (frame.gathering and not frame.error and routing.release_gathered(frame)):
        if slow and _waits_for_scripts(frame):
            run.touch()
            return
        if frame.error and not ready[0].is_under_way:
            break
        step = ready.pop(0)
        step.started = step.started or now()
        try:
            if frame.steps_taken >= step_limit:
                message = f"The run took {step_limit} steps. End the loop, or raise the flow's maxSteps."
                _handle(step, HeadraceError("step_limit", message))
                break
            if listener and not step.port:
                step.stream_event("node", flow=step.node.flow.id)
            _finish(step, routing.choose(step) if step.port else step.node.run(step))
        except Exception as error:
            _handle(step, error)
    if not frame.running and not frame.ended:
        ending.conclude(run)
        return
    run.touch()
    if frame.ended and not frame.running:
        run.resume(frame.ended)


def halt(frame: Frame, error: HeadraceError) -> None:
    """Start nothing new in this frame or below it. Effects in flight finish, and waits end."""
    run = frame.run
    for each in (frame, *run.frames.values()):
        if each.error is None and each.key.startswith(frame.key):
            each.error = error if each is frame else stopped()
    for key in [key for key in run.waits if key.startswith(frame.key)]:
        run.wake(key)


def open_branch(step: Step, value: Any, way: str | AnyNode) -> None:
    """Begin a new frame as if the step's node had just emitted `value`, from a port or straight to a node."""
    step.started = step.run.now()
    if isinstance(way, str):
        routing.follow(step, way, _log(step, "branch", way, value))
    else:
        step.frame.add(way, _log(step, "branch", "call", value))


def _waits_for_scripts(frame: Frame) -> bool:
    """Whether the next step waits for a slow script.

    The steps behind it wait too, so that their order does not depend on which scripts have proved slow.
    """
    step = frame.ready[0]

    async def prepare() -> None:
        await slow_scripts.prepare(step)
        frame.is_preparing = False
        advance(frame)

    if not (frame.is_preparing or frame.error) and slow_scripts.is_unprepared(step):
        frame.is_preparing, step.started = True, frame.run.now()
        frame.run.spawn(prepare())
    return frame.is_preparing


def _finish(step: Step, result: Any) -> None:
    form = type(result)
    if form not in _RESULT_TYPES:
        routing.follow(step, "main", _log(step, "step", "main", result))
    elif form is Overlay:
        value = overlaid(step.input, result.fields)
        routing.follow(step, "main", _log(step, "step", "main", value, result.fields))
    elif form is Go:
        position = _log(step, "route" if step.port else "step", step.port or "main", step.input)
        for node in result.nodes:
            step.frame.add(node, position, result.port, result.carried)
    elif form is Emit:
        if not result.sends:
            _log(step, "step", None, step.input)
        for index, (port, value) in enumerate(result.sends):
            routing.follow(step, port, _log(step, "also" if index else "step", port, value))
    else:
        _complete_later(step, result)
        return
    if not step.port:
        step.frame.steps_taken += 1


def _complete_later(step: Step, work: Coroutine[Any, Any, Any]) -> None:
    async def complete() -> None:
        try:
            result = await work
            into = step.node.into
            _finish(step, Overlay({into: result}) if into and type(result) not in _RESULT_TYPES else result)
        except Exception as error:
            _handle(step, error)
        del step.frame.running[step]
        step.run.note_progress()
        advance(step.frame)

    step.is_under_way = True
    step.frame.running[step] = None
    # A task that is cancelled before it starts would leave `work` unstarted and unclosed.
    step.run.spawn(complete()).add_done_callback(lambda _: work.close())


def _log(step: Step, kind: EntryKind, port: str | None, value: Any, overlay: Any = None) -> int:
    """Append an entry, and return its position."""
    run, frame, node = step.run, step.frame, step.node
    output = overlay or (() if value is step.input else (value,))
    position = len(run.values)
    run.values.append(value)
    run.entries.append(
        (kind, node.id, frame.key, step.visit, step.source, port, output, step.started, run.now(), step.note)
    )
    if port and kind != "route":
        frame.outputs[node.name] = value
        frame.last = position
    return position


def _handle(step: Step, raised: Exception) -> None:
    if not isinstance(raised, HeadraceError):
        log.error("%s raised an unexpected error.", step.node.id, exc_info=raised)
        raised = HeadraceError("internal", f"{type(raised).__name__}: {raised}")
    step.is_under_way = False
    if raised.code == "stopped":
        step.frame.ready.insert(0, step)
        return
    output = {"error": _describe(step, raised), "input": step.input}
    # An error edge might tell the user that their request has failed, or try it in another way.
    is_repeated = ending.is_repeated_request(step.run, raised.code)
    if (
        step.port != "error"
        and raised.code != "step_limit"
        and not is_repeated
        and routing.takes_error(step, output)
    ):
        step.port = None
        repeats.note_failed_step(step)
        speech.note_failed_step(step.run)
        _finish(step, Emit(("error", output)))
    else:
        _fail(step, raised)


def _fail(step: Step, error: HeadraceError) -> None:
    frame, run = step.frame, step.run
    failure = _describe(step, error)
    step.note = {**(step.note or {}), "error": failure}
    _log(step, "route" if step.port else "step", None, step.input)
    step.note = None
    frame.ready.insert(0, step)
    records = error.records if isinstance(error, RecordedError) else ()
    if frame is run.root:
        run.error = run.error or failure
    if frame is run.root or frame.error:  # A halted frame passes no failure up.
        run.failed_records = (*run.failed_records, *records)
    halt(frame, RecordedError(failure, records))


def _describe(step: Step, error: HeadraceError) -> dict[str, Any]:
    """A failure that comes up from a branch keeps the name of the node where it happened."""
    failure = {"code": error.code, "message": error.message, "node": step.node.name, **error.details}
    return dict(step.engine.secrets.scrub(failure))
