from typing import Annotated

from fastapi import Query
from typing_extensions import TypedDict

from headrace.authoring.activity import Activity, LatestRun
from headrace.engine.trace_types import (
    CacheUse,
    Spending,
)
from headrace.operations.overview import Period
from headrace.server.api.common import Items, Json, TheAgent, TheTotals, api_router

router = api_router("runs")


class FlowUsage(Spending, CacheUse):
    flow: str
    runs: int


class FlowActivity(TypedDict):
    run: LatestRun | None
    version: str
    """The version that is live."""


@router.get("/usage")
async def get_usage(
    agent: TheAgent, totals: TheTotals, seconds: Annotated[float, Query(gt=0, le=1e9)] = 86400
) -> Json[Items[FlowUsage]]:
    """Runs, tokens and cost for each flow, over the last `seconds`."""
    by_flow = await totals.between(agent.engine.clock.now() - seconds)
    items: list[FlowUsage] = [
        {"flow": flow, "runs": t.runs, **t.spending, **t.cache_use} for flow, t in sorted(by_flow.items())
    ]
    return Json({"items": items})


@router.get("/overview")
async def get_overview(
    agent: TheAgent,
    totals: TheTotals,
    seconds: Annotated[int, Query(ge=1, le=31 * 86400, description="The length of a period.")] = 3600,
    count: Annotated[int, Query(ge=1, le=100)] = 24,
    offset: Annotated[int, Query(ge=-86400, le=86400, description="Local time minus UTC, in seconds.")] = 0,
    flow: str | None = None,
) -> Json[Items[Period]]:
    """Runs, failures, latency, tokens and cost for the latest periods. Test runs of drafts are left out."""
    first = ((agent.engine.clock.now() + offset) // seconds - count + 1) * seconds - offset
    starts = (first + seconds * number for number in range(count))
    return Json({"items": [await totals.period(start, start + seconds, flow) for start in starts]})


@router.get("/activity")
async def get_activity(agent: TheAgent, flow: str = "") -> Json[FlowActivity]:
    """A flow's latest run. Cheap to poll: it reads no database, and its size does not depend on the traffic."""
    return Json({"run": agent.engine.service(Activity).latest_run(flow), "version": agent.deployment.version})
