import asyncio
from collections.abc import Sequence
from typing import Annotated, Any, NotRequired, cast

from fastapi import Query
from pydantic import Field
from typing_extensions import TypedDict

from headrace.authoring.canvas import FlowDiagram, diagram
from headrace.authoring.drafts import FlowFile
from headrace.common.values import unpack
from headrace.config.problems import Problem
from headrace.engine import ids
from headrace.engine.clock import iso
from headrace.server.api.common import Body, Items, Json, TheAgent, TheDraftService, api_router
from headrace.server.api.deploys import DeployResult, deploy_result
from headrace.store.rows import SourceRow, VersionRow

router = api_router("flows")
VERSIONS_LISTED = 100


class Release(Body):
    flows: dict[str, str] = Field(min_length=1)
    """The `revision` of each flow to deploy, by its id."""


class ChangedFlow(TypedDict):
    id: str
    file: str
    name: str
    live: str | None
    """The text that is live. Null for a new flow."""
    text: str
    revision: str


class ReleasePlan(TypedDict):
    items: list[ChangedFlow]
    chosen: list[str]
    """The ids of the flows that `problems` is about."""
    problems: list[Problem]


class FlowVersion(TypedDict):
    """A deploy has a `number`. A text that was set aside has a `reason`."""

    id: str
    at: str
    text: str
    number: NotRequired[int]
    reason: NotRequired[str]
    isLive: NotRequired[bool]


@router.get("/release")
async def review_release(
    service: TheDraftService, flow: Annotated[list[str] | None, Query()] = None, around: str | None = None
) -> Json[ReleasePlan]:
    """Each flow that differs from what is live, and the problems that deploying the named ones would meet.

    `around` names one flow, and also chooses the changed flows that it depends on.
    """
    service.load_tools()
    flows = service.drafts.all()
    changed = [each for each in flows.values() if each.status != "deployed"]
    chosen = await service.with_dependencies(flows[around]) if around else [flows[id] for id in flow or ()]
    return Json(
        {
            "items": await asyncio.to_thread(lambda: list(map(_changed_flow, changed))),
            "chosen": [each.id for each in chosen],
            "problems": await service.deploy_problems(chosen),
        }
    )


@router.post("/release")
async def release(service: TheDraftService, body: Release) -> Json[DeployResult]:
    """Write drafts to their files and make them live. If one has an error, none is written."""
    async with service.edit_lock:
        deployment = await service.deploy(body.flows)
        await service.agent.engine.journal.commit()
    return Json(deploy_result(deployment))


@router.get("/flows/{id}/versions")
async def list_versions(service: TheDraftService, id: str) -> Json[Items[FlowVersion]]:
    """Each deploy that changed the flow, and each text that was set aside, newest first."""
    flow, store = service.drafts.all()[id], service.agent.engine.store
    deploys = await asyncio.to_thread(_deploys_that_changed, await store.find(VersionRow), flow.file)
    versions: list[dict[str, Any]] = [
        {"id": version, "number": number, "text": (await store.find(SourceRow, digest))[0].text}
        for number, (version, digest) in [*enumerate(deploys, 1)][-VERSIONS_LISTED:]
    ]
    if versions:
        versions[-1]["isLive"] = versions[-1]["text"] == flow.live
    versions += service.drafts.texts_set_aside(flow.file)
    items = [
        cast(FlowVersion, each | {"id": ids.show(each["id"]), "at": iso(ids.time_of(each["id"]))})
        for each in versions
    ]
    return Json({"items": sorted(items, key=lambda item: item["id"], reverse=True)})


@router.get("/versions/{version}/flows/{id}")
async def get_version(agent: TheAgent, version: str, id: str) -> Json[FlowDiagram]:
    """A flow's diagram in one version, such as the version that a run used."""
    versions = agent.engine.versions
    graph = await asyncio.to_thread(versions.build, await versions.sources(ids.read(version, "version")))
    if id not in graph.flows:
        raise ids.not_found(id, "flow")
    return Json(await asyncio.to_thread(diagram, graph.flows[id], []))


def _changed_flow(flow: FlowFile) -> ChangedFlow:
    return {
        "id": flow.id,
        "file": flow.file,
        "name": flow.name,
        "live": flow.live,
        "text": flow.text,
        "revision": flow.revision,
    }


def _deploys_that_changed(rows: Sequence[VersionRow], file: str) -> list[tuple[int, str]]:
    changes: list[tuple[int, str]] = []
    for row in rows:
        digest = row.deployed and unpack(row.files).get(file)
        if digest and (not changes or changes[-1][1] != digest):
            changes.append((row.id, digest))
    return changes
