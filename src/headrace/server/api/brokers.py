from fastapi import APIRouter

from headrace.server.api.common import Json, TheAgent

router = APIRouter(tags=["factory"])


@router.get("/brokers")
async def list_brokers(agent: TheAgent) -> Json:
    """A broker that no live flow uses is not connected, and has no error."""
    from headrace.mqtt.broker import Brokers

    return Json({"items": [broker.status() for broker in agent.engine.service(Brokers).by_name.values()]})


@router.get("/states")
async def list_states(agent: TheAgent) -> Json:
    """Each agentStates node, with how many topics it holds and the run of the cycle that is under way."""
    from headrace.nodes.agent_states import AgentStates

    nodes = agent.engine.graph.nodes.values()
    return Json({"items": [node.status(agent.engine) for node in nodes if isinstance(node, AgentStates)]})
