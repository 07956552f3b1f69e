from dataclasses import asdict
from typing import Any

from fastapi import APIRouter

from headrace.agent import Deployment
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.script.templates import Identifier
from headrace.server.api.common import Json, TheAgent

router = APIRouter(tags=["deploys"])


@router.get("/deploy")
async def get_deployment(agent: TheAgent) -> Json:
    """What is live, with its triggers, and what the last deploy found."""
    triggers = [_trigger(node) for node in agent.engine.graph.nodes.values() if isinstance(node, Trigger)]
    return Json(shown(agent.deployment) | {"triggers": triggers})


@router.post("/deploy")
async def deploy(agent: TheAgent) -> Json:
    """Make the files on disk live. One that fails its check keeps its working version."""
    return Json(shown(await agent.deploy()))


def _trigger(trigger: AnyTrigger) -> dict[str, Any]:
    """`idFields` are those of its body that sessions and histories take their ids from, which a chat must fill."""
    ids = [
        field
        for node in trigger.flow.nodes.values()
        if isinstance(field := getattr(node.settings, "session_id", None), Identifier)
    ]
    paths = [
        keys[1:]
        for field in ids
        for each in field.expressions
        for keys in each.paths
        if keys[0] in (trigger.name, "input")
    ]
    in_body = [keys[1:] if keys[:1] == ("body",) else keys for keys in paths]
    return {
        "id": trigger.id,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended and not trigger.sources,
        "idFields": sorted({keys[0] for keys in in_body if len(keys) == 1}),
    }


def shown(deployment: Deployment) -> dict[str, Any]:
    return {
        "ok": deployment.ok,
        "version": deployment.version,
        "flows": deployment.flows,
        "heldBack": deployment.held_back,
        "problems": [asdict(problem) for problem in deployment.problems],
    }
