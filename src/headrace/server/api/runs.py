import asyncio
from typing import Annotated, Any

from fastapi import Header, Query, Request

from headrace.common import limits
from headrace.engine import ids, trace
from headrace.engine.log import StoredRun
from headrace.engine.result_waiters import is_settled, is_stored
from headrace.engine.trace_types import (
    RunOutcome,
    RunSummary,
    RunTrace,
)
from headrace.server.api.common import Body, Events, Json, Limit, Page, TheAgent, api_router, page
from headrace.server.api.events import RunEvent, stream_run
from headrace.server.prompts import Prompt, prompt_of
from headrace.store import listings
from headrace.store.rows import Status

router = api_router("runs")
Wait = Annotated[bool, Query(description="Answer only when the run is no longer running.")]


class NewRun(Body):
    trigger: str
    """A trigger's name, or `file-stem/name`."""
    input: Any = None
    """For a webhook, the body."""
    session_id: str | int | None = None
    customer: str | int | None = None
    """The customer's id. It overrides the one that the trigger would derive."""


class Resolution(Body):
    happened: bool
    result: Any = None
    """What the effect returned, if it happened."""
    effect: str | None = None
    """The effect's key, if several are uncertain."""


@router.get("/runs")
async def list_runs(
    agent: TheAgent,
    status: Status | None = None,
    flow: str | None = None,
    session: str | None = None,
    customer: str | None = None,
    cursor: str | None = None,
    limit: Limit = 50,
) -> Json[Page[RunSummary]]:
    """Newest first. Pass `next` as `cursor` for the following page."""
    before = ids.read(cursor) if cursor else None
    rows = await listings.runs(
        agent.database, limit + 1, before=before, status=status, flow=flow, session=session, customer=customer
    )
    return page(rows, limit, trace.summary, lambda row: ids.show(row.id))


@router.post("/runs")
async def start_run(
    agent: TheAgent,
    new: NewRun,
    request: Request,
    wait: Wait = True,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
    idempotency_key: Annotated[str | None, Header()] = None,
) -> Json[RunOutcome] | Events[RunEvent]:
    """With `Accept: text/event-stream`, the run's events are streamed."""
    admission = agent.admission(new.trigger, new.input, new.session_id, customer=new.customer)
    if "text/event-stream" in accept:
        return stream_run(agent.engine.stream(idempotency_key, wanted=is_settled, **admission))
    run_id = await agent.engine.start_once(idempotency_key, **admission)
    timeout = None if request.state.is_local else limits.REPLY_SECONDS  # A proxy would give up first.
    return Json(trace.outcome(await agent.engine.result(run_id, is_settled if wait else is_stored, timeout)))


@router.get("/runs/{id}")
async def get_run(agent: TheAgent, id: str, wait: Wait = False) -> Json[RunTrace]:
    """The run with every step and effect."""
    if wait:
        await agent.result(id)
    run = await StoredRun.load(agent.engine.store, ids.read(id))
    return await asyncio.to_thread(lambda: Json(trace.trace(run)))


@router.get("/runs/{id}/prompt")
async def get_prompt(agent: TheAgent, id: str, effect: str) -> Json[Prompt]:
    """Everything that was sent in one of the run's model calls."""
    store = agent.engine.store
    return Json(await prompt_of(store, await StoredRun.load(store, ids.read(id)), effect))


@router.post("/runs/{id}/cancel")
async def cancel_run(agent: TheAgent, id: str, wait: Wait = False) -> Json[RunTrace]:
    """Cancel the run. An action that is in progress finishes first."""
    await agent.cancel(id)
    await agent.result(id, timeout=1)
    return await get_run(agent, id, wait)


@router.post("/runs/{id}/retry")
async def retry_run(agent: TheAgent, id: str, wait: Wait = False) -> Json[RunTrace]:
    """Continue from the step that failed."""
    await agent.retry(id)
    return await get_run(agent, id, wait)


@router.post("/runs/{id}/resolve")
async def resolve_run(agent: TheAgent, id: str, resolution: Resolution, wait: Wait = False) -> Json[RunTrace]:
    """Say whether an uncertain effect happened. If it did not, it is tried again."""
    await agent.resolve(id, resolution.happened, resolution.result, effect=resolution.effect)
    return await get_run(agent, id, wait)
