import asyncio
from dataclasses import asdict
from typing import Any

from fastapi import APIRouter

from headrace.authoring.inputs import fields_read
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.runtime import Deployment
from headrace.server.api.common import Json, TheAgent

router = APIRouter(tags=["deploys"])


@router.get("/deploy")
async def get_deployment(agent: TheAgent) -> Json:
    """What is live, with its triggers, and what the last deploy found."""
    nodes = agent.engine.graph.nodes.values()
    triggers = [node for node in nodes if isinstance(node, Trigger) and node.is_trigger]
    described = await asyncio.to_thread(lambda: list(map(_trigger, triggers)))
    return Json(shown(agent.deployment) | {"triggers": described})


@router.post("/deploy")
async def deploy(agent: TheAgent) -> Json:
    """Make the files on disk live. One that fails its check keeps its working version."""
    return Json(shown(await agent.deploy()))


def _trigger(trigger: AnyTrigger) -> dict[str, Any]:
    """`idFields` are those of its body that sessions and histories take their ids from, which a chat must fill."""
    return {
        "id": trigger.id,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended and not trigger.sources,
        "idFields": sorted(name for name, *inner in fields_read(trigger)[1] if not inner),
    }


def shown(deployment: Deployment) -> dict[str, Any]:
    return {
        "ok": deployment.ok,
        "version": deployment.version,
        "flows": deployment.flows,
        "heldBack": deployment.held_back,
        "problems": [asdict(problem) for problem in deployment.problems],
    }
