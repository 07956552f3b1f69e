from typing import Literal

from pydantic import StrictBool

from headrace.engine import ids, operator, trace
from headrace.engine.trace_types import (
    Approval,
)
from headrace.server.api.common import Body, Json, Limit, Page, TheAgent, api_router, page
from headrace.store import listings

router = api_router("approvals")


class Decision(Body):
    approved: StrictBool
    by: str | None = None
    """Who decided, for the record."""
    note: str | None = None
    """Stored with the decision. If a model's tool call is rejected, the model is given this note."""


@router.get("/approvals")
async def list_approvals(
    agent: TheAgent,
    status: Literal["pending", "approved", "rejected", "expired", "withdrawn", "all"] = "pending",
    cursor: str | None = None,
    limit: Limit = 100,
) -> Json[Page[Approval]]:
    before = ids.read(cursor, "approval") if cursor else None
    rows = await listings.approvals(
        agent.database, limit + 1, before=before, status=None if status == "all" else status
    )
    return page(rows, limit, trace.approval, lambda row: ids.show(row.id))


@router.get("/approvals/{id}")
async def get_approval(agent: TheAgent, id: str) -> Json[Approval]:
    return Json(trace.approval(await operator.find_approval(agent.engine, ids.read(id, "approval"))))


@router.post("/approvals/{id}")
async def decide(agent: TheAgent, id: str, decision: Decision) -> Json[Approval]:
    """An approval is decided once. A second decision gets 409 and changes nothing."""
    return Json(await agent.decide(id, decision.approved, by=decision.by, note=decision.note))
