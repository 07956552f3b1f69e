"""Announces a run's commit, in this order: to event handlers, the dispatcher, waiting callers, observers."""

import asyncio
import logging
from typing import TYPE_CHECKING

from headrace.engine.call_slots import CallSlots
from headrace.engine.log import Result
from headrace.tools.calling import HANDLER_SECONDS, call
from headrace.tools.events import Event, RunEvent

if TYPE_CHECKING:
    from headrace.engine.run import Run

log = logging.getLogger("headrace")
PendingEvents = tuple[tuple[Event, RunEvent], ...]


def committed(run: "Run", result: Result, pending_events: PendingEvents) -> None:
    run.stored = result
    if pending_events or run.handler_task:
        run.handler_task = run.engine.background(_announce(run, result, pending_events, run.handler_task))
    else:
        _publish(run, result)


async def _announce(
    run: "Run", result: Result, pending_events: PendingEvents, earlier: asyncio.Task[None] | None
) -> None:
    if earlier:
        await earlier
    slots = run.engine.service(CallSlots)
    for event, details in pending_events:
        for handler in run.engine.toolbox.handlers.get(event, ()):
            slot = await slots.acquire(f"handler {handler.__name__}")
            try:
                await asyncio.wait_for(call(handler, details), HANDLER_SECONDS)
            except Exception:
                log.exception("The handler %s failed.", handler.__name__)
            finally:
                slots.release(slot)
    _publish(run, result)


def _publish(run: "Run", result: Result) -> None:
    engine, run.published = run.engine, result
    if not run.is_detached:
        engine.dispatcher.committed(run, result)
    engine.waiters.notify(result)
    if (error := result.error) and result.has_ended and result.status in ("failed", "uncertain"):
        log.warning("Run %s failed at %s/%s: %s", result.id, result.flow, error["node"], error["message"])
    for observer in engine.observers:
        observer(run, result)
