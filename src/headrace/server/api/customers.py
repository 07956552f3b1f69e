from typing import Annotated
from urllib.parse import unquote

from fastapi import APIRouter, Query, Request

from headrace.operations import customer_queries
from headrace.server.api.common import Json, Limit, TheAgent, page

router = APIRouter(tags=["customers"])


@router.get("/customers")
async def list_customers(agent: TheAgent, cursor: str = "", limit: Limit = 50) -> Json:
    """In the order of their ids."""
    ids = await customer_queries.page(agent.database, limit + 1, cursor)
    summaries = [await customer_queries.summary(agent.database, id) for id in ids]
    return page(summaries, limit, dict, lambda summary: summary["id"])


@router.get("/usage/customers")
async def get_usage_by_customer(
    agent: TheAgent, seconds: Annotated[float, Query(gt=0, le=1e9)] = 86400, limit: Limit = 50
) -> Json:
    """Runs, tokens and cost for each customer over the last so many seconds, the most costly first."""
    return Json(
        {"items": await customer_queries.usage(agent.database, agent.engine.clock.now() - seconds, limit)}
    )


@router.get("/customers/{id:path}/export")
async def export_customer(agent: TheAgent, id: str, request: Request) -> Json:
    """All that is stored about a customer."""
    if unquote(request.scope["raw_path"].rpartition(b"/")[2]) != "export":  # Their id ends in "/export".
        return await get_customer(agent, f"{id}/export")
    return Json(await agent.customers.export(id))


@router.get("/customers/{id:path}")
async def get_customer(agent: TheAgent, id: str) -> Json:
    """A customer's spending, conversations and latest runs."""
    return Json(await agent.customers.show(id))


@router.delete("/customers/{id:path}")
async def erase_customer(agent: TheAgent, id: str) -> Json:
    """Remove all that is stored about a customer. Their unfinished runs are cancelled."""
    return Json(await agent.customers.erase(id))
