from typing import Annotated

from fastapi import APIRouter, Query

from headrace.authoring.activity import Activity
from headrace.flow.graph import TRIAL_SUFFIX
from headrace.server.api.common import Json, TheAgent
from headrace.store.overview import periods

router = APIRouter(tags=["runs"])


@router.get("/overview")
async def get_overview(
    agent: TheAgent,
    seconds: Annotated[int, Query(ge=1, le=31 * 86400, description="The length of a period.")] = 3600,
    count: Annotated[int, Query(ge=1, le=100)] = 24,
    offset: Annotated[int, Query(ge=-86400, le=86400, description="Local time minus UTC, in seconds.")] = 0,
    flow: str | None = None,
) -> Json:
    """Runs, failures, latency, tokens and cost for the latest periods. Test runs of drafts are left out."""
    start = ((agent.engine.clock.now() + offset) // seconds - count + 1) * seconds - offset
    items = await periods(agent.database, start, seconds, count, flow=flow, without_suffix=TRIAL_SUFFIX)
    return Json({"items": items})


@router.get("/activity")
async def get_activity(agent: TheAgent, flow: str | None = None) -> Json:
    """Cheap to poll: it reads no database, and its size does not depend on the traffic."""
    return Json(agent.engine.service(Activity).summary(flow) | {"version": agent.deployment.version})
