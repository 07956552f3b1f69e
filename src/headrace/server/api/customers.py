from typing import Annotated, Any, cast
from urllib.parse import unquote

from fastapi import Query, Request

from headrace.operations import customer_queries
from headrace.operations.customer_queries import CustomerSummary, CustomerUsage
from headrace.operations.customers import CustomerDetail, CustomerExport, ErasureReport
from headrace.server.api.common import Items, Json, Limit, Page, TheAgent, api_router, page

router = api_router("customers")


@router.get("/customers")
async def list_customers(agent: TheAgent, cursor: str = "", limit: Limit = 50) -> Json[Page[CustomerSummary]]:
    """In the order of their ids."""
    ids = await customer_queries.page(agent.database, limit + 1, cursor)
    summaries = [await customer_queries.summary(agent.database, id) for id in ids]
    return page(summaries, limit, lambda summary: summary, lambda summary: summary["id"])


@router.get("/usage/customers")
async def get_usage_by_customer(
    agent: TheAgent, seconds: Annotated[float, Query(gt=0, le=1e9)] = 86400, limit: Limit = 50
) -> Json[Items[CustomerUsage]]:
    """Runs, tokens and cost for each customer over the last `seconds`, the most costly first."""
    return Json(
        {"items": await customer_queries.usage(agent.database, agent.engine.clock.now() - seconds, limit)}
    )


@router.get("/customers/{id:path}/export")
async def export_customer(agent: TheAgent, id: str, request: Request) -> Json[CustomerExport]:
    """All that is stored about a customer."""
    if unquote(request.scope["raw_path"].rpartition(b"/")[2]) != "export":
        # The slash was escaped, so this request is for a customer whose id ends in "/export".
        return cast(Json[Any], await get_customer(agent, f"{id}/export"))
    return Json(await agent.customers.export(id))


@router.get("/customers/{id:path}")
async def get_customer(agent: TheAgent, id: str) -> Json[CustomerDetail]:
    """A customer's spending, conversations and latest runs."""
    return Json(await agent.customers.show(id))


@router.delete("/customers/{id:path}")
async def erase_customer(agent: TheAgent, id: str) -> Json[ErasureReport]:
    """Remove all that is stored about a customer. Their unfinished runs are cancelled."""
    return Json(await agent.customers.erase(id))
