from fastapi import APIRouter

from headrace.server.api.common import Json, TheAgent

router = APIRouter(tags=["factory"])


@router.get("/brokers")
async def list_brokers(agent: TheAgent) -> Json:
    """A broker that no live flow uses is not connected, and has no error."""
    return Json({"items": await agent.brokers()})


@router.get("/states")
async def list_states(agent: TheAgent) -> Json:
    """Each agentStates node, with how many topics it holds and the run of the cycle that is under way."""
    return Json({"items": await agent.states()})
