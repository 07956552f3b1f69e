import asyncio

from typing_extensions import TypedDict

from headrace.authoring.inputs import fields_read
from headrace.config.problems import Problem
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.runtime import Deployment
from headrace.server.api.common import Json, TheAgent, api_router

router = api_router("deploys")


class DeployResult(TypedDict):
    ok: bool
    version: str
    flows: list[str]
    """The flows that are live."""
    heldBack: list[str]
    """The files that failed their check."""
    problems: list[Problem]


class LiveTrigger(TypedDict):
    id: str
    type: str
    isChat: bool
    isManual: bool
    """It takes any value as its input, so a chat can send it plain text."""
    idFields: list[str]
    """The fields of the body that sessions and histories take their ids from. A chat must fill them."""


class LiveDeployment(DeployResult):
    triggers: list[LiveTrigger]


@router.get("/deploy")
async def get_deployment(agent: TheAgent) -> Json[LiveDeployment]:
    """What is live, with its triggers, and what the last deploy found."""
    nodes = agent.engine.graph.nodes.values()
    triggers = [node for node in nodes if isinstance(node, Trigger) and node.is_trigger]
    described = await asyncio.to_thread(lambda: list(map(_trigger, triggers)))
    return Json({**deploy_result(agent.deployment), "triggers": described})


@router.post("/deploy")
async def deploy(agent: TheAgent) -> Json[DeployResult]:
    """Make the files on disk live. One that fails its check keeps its working version."""
    return Json(deploy_result(await agent.deploy()))


def _trigger(trigger: AnyTrigger) -> LiveTrigger:
    return {
        "id": trigger.id,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended and not trigger.sources,
        "isManual": trigger.is_manual,
        "idFields": sorted(name for name, *inner in fields_read(trigger)[1] if not inner),
    }


def deploy_result(deployment: Deployment) -> DeployResult:
    return {
        "ok": deployment.ok,
        "version": deployment.version,
        "flows": deployment.flows,
        "heldBack": deployment.held_back,
        "problems": deployment.problems,
    }
