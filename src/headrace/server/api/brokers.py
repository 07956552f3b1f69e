from headrace.integrations.mqtt.status import BrokerStatus, StateCycleStatus
from headrace.server.api.common import Items, Json, TheAgent, api_router

router = api_router("factory")


@router.get("/brokers")
async def list_brokers(agent: TheAgent) -> Json[Items[BrokerStatus]]:
    """A broker that no live flow uses is not connected, and has no error."""
    return Json({"items": await agent.brokers()})


@router.get("/states")
async def list_states(agent: TheAgent) -> Json[Items[StateCycleStatus]]:
    """Each agentStates node, with how many topics it holds and the run of the cycle that is in progress."""
    return Json({"items": await agent.states()})
