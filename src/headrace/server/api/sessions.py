from typing import Annotated

from fastapi import Query

from headrace.common.errors import HeadraceError
from headrace.engine import ids, trace
from headrace.engine.trace_types import (
    ConversationSummary,
)
from headrace.operations.customers import Transcript
from headrace.runtime import Agent
from headrace.server.api.common import Items, Json, Limit, Page, TheAgent, api_router, page
from headrace.store import listings
from headrace.store.rows import ConversationRow, Kind

router = api_router("sessions")
_MAX_WITH_SAME_ID = 1000


@router.get("/sessions")
async def list_sessions(
    agent: TheAgent,
    flow: str | None = None,
    kind: Kind | None = None,
    id: str | None = None,
    customer: str | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}:[0-9]{1,9}$")] = None,
    limit: Limit = 50,
) -> Json[Page[ConversationSummary]]:
    """Sessions, and the histories of memory nodes, most recently changed first."""
    time, _, skipped = (cursor or ":0").partition(":")
    until, skip, graph = float(time) if time else None, int(skipped), agent.engine.graph
    flow = flow and graph.flow_identity(flow)
    rows = await listings.conversations(
        agent.database, limit + 1, until=until, skip=skip, flow=flow, kind=kind, id=id, customer=customer
    )

    def cursor_after(last: ConversationRow) -> str:
        same_time = sum(row.updated == last.updated for row in rows[:limit]) + skip * (last.updated == until)
        return f"{last.updated}:{same_time}"

    return page(rows, limit, lambda row: trace.conversation(row, graph), cursor_after)


@router.get("/sessions/{id:path}")
async def get_session(
    agent: TheAgent, id: str, flow: str | None = None, kind: Kind | None = None, customer: str | None = None
) -> Json[Items[Transcript]]:
    """Each session and history with this id, with its memory and messages."""
    rows = await _find(agent, id, flow, kind, customer)
    return Json({"items": [await agent.customers.transcript(row) for row in rows]})


@router.delete("/sessions/{id:path}")
async def clear_session(
    agent: TheAgent, id: str, flow: str | None = None, kind: Kind | None = None, customer: str | None = None
) -> Json[Items[ConversationSummary]]:
    """Erase one customer's sessions and histories with this id, and their runs."""
    rows = await _find(agent, id, flow, kind, customer)
    if len({row.customer for row in rows}) > 1:
        raise HeadraceError("conflict", f'Several customers have a session "{id}". Name the customer too.')
    await agent.customers.clear([row.key for row in rows])
    return Json({"items": [trace.conversation(row, agent.engine.graph) for row in rows]})


async def _find(
    agent: Agent, id: str, flow: str | None, kind: Kind | None, customer: str | None
) -> list[ConversationRow]:
    flow = flow and agent.engine.graph.flow_identity(flow)
    rows = await listings.conversations(
        agent.database, _MAX_WITH_SAME_ID, flow=flow, kind=kind, id=id, customer=customer
    )
    if not rows:
        raise ids.not_found(id, "session")
    return rows
