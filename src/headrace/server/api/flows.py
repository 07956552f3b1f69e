import asyncio
from typing import Annotated, Any

from fastapi import Header
from pydantic import Field
from typing_extensions import TypedDict

from headrace.authoring import previews, renaming, yaml_style
from headrace.authoring.canvas import FlowDiagram, diagram
from headrace.authoring.draft_service import DraftService
from headrace.authoring.drafts import FlowFile, FlowStatus
from headrace.authoring.edits import Edit, Rename, edit
from headrace.authoring.node_types import NodeType, flow_settings, node_types
from headrace.authoring.previews import Completion, TemplatePreview
from headrace.engine import ids, trace
from headrace.engine.log import StoredRun
from headrace.engine.result_waiters import is_settled
from headrace.engine.trace_types import (
    RunOutcome,
)
from headrace.flow.graph import TEST_RUN_SUFFIX
from headrace.script.scope import MISSING
from headrace.server.api.common import (
    Body,
    Conflict,
    ErrorReply,
    Events,
    Items,
    Json,
    TheDraftService,
    api_router,
)
from headrace.server.api.events import RunEvent, stream_run
from headrace.server.api.runs import NewRun

_CHANNEL_SETTINGS = ("channels", "channel", "notify.channel")
router = api_router("flows")


class NewFlow(Body):
    name: str = Field(min_length=1, max_length=200, pattern=r"\S")
    text: str | None = None
    """By default, an empty flow of that name."""


class FlowChange(Body):
    seen: str
    """The flow's text as the author last saw it."""
    text: str | None = None
    """A whole new text."""
    edits: list[Edit] = Field(default_factory=list)
    renamed: list[tuple[str, str]] = Field(default_factory=list)
    """The old and new name of each node that `text` renames, as an undo may. Other flows are updated."""
    set_aside: str | None = Field(default=None, max_length=100)
    """Keep the text that this replaces among the flow's versions, for this reason."""
    settles_disk: str | None = None
    """The text on disk, once the author has seen that it changed and has chosen what to keep."""


class PreviewRequest(Body):
    node: str
    after: bool = False
    """Use the scope of the node's outgoing edges, which includes its output."""
    run_id: str | None = None
    template: Any = None
    is_condition: bool = False
    """The template is an edge's JavaScript."""


class NodeCatalog(TypedDict):
    items: list[NodeType]
    flow: dict[str, Any]
    """The JSON Schema of a flow's own settings."""


class FlowSummary(TypedDict):
    id: str
    file: str
    name: str
    status: FlowStatus


class FlowDetail(FlowSummary, FlowDiagram):
    text: str
    diskText: str | None
    """Set if the file changed on disk after the draft began."""
    suggestions: dict[str, list[str]]
    """Values to suggest in forms, by the name of the setting."""


class SavedFlow(FlowDetail):
    alsoChanged: list[str]
    """The other flows whose references to a renamed node were updated."""


class EditConflict(ErrorReply):
    mine: str
    """The text that this request would have saved."""
    flow: FlowDetail


class DeletedFlow(TypedDict):
    id: str


@router.get("/node-types")
async def list_node_types() -> Json[NodeCatalog]:
    """Each node type with the JSON Schema of its settings, and the schema of a flow's own."""
    return Json({"items": await asyncio.to_thread(node_types), "flow": flow_settings()})


@router.get("/flows")
async def list_flows(service: TheDraftService) -> Json[Items[FlowSummary]]:
    """Every flow that is on disk, is live, or has a draft."""
    flows = service.drafts.all().values()
    return Json({"items": await asyncio.to_thread(lambda: [_summary(flow, flow.name) for flow in flows])})


@router.post("/flows")
async def create_flow(service: TheDraftService, new: NewFlow) -> Json[FlowDetail]:
    """Create a draft. Nothing is written to the project until it is deployed."""
    if new.text is None:
        heading = yaml_style.entry("name", new.name.strip(), 0)
        flow = service.drafts.create(new.name.lower(), f"{heading}\n\nnodes: []\n\nedges: []\n")
    else:
        flow = service.drafts.create(new.name, new.text)
    await service.agent.engine.journal.commit()
    return Json(await _detail(service, flow))


@router.get("/flows/{id}")
async def get_flow(service: TheDraftService, id: str) -> Json[FlowDetail]:
    """Its draft or else its file, as text and as the canvas draws it, with its problems."""
    service.load_tools()
    return Json(await _detail(service, service.drafts.all()[id]))


@router.patch("/flows/{id}")
async def change_flow(
    service: TheDraftService, id: str, change: FlowChange
) -> Json[SavedFlow] | Conflict[EditConflict]:
    """Save a draft. If the flow's text is no longer `seen`, this change is set aside, and 409 carries both texts."""
    drafts = service.drafts
    async with service.edit_lock:
        text = change.seen if change.text is None else change.text
        if change.edits:
            text = await asyncio.to_thread(edit, text, id, change.edits)
        renames = [*change.renamed, *((e.node, e.to.strip()) for e in change.edits if isinstance(e, Rename))]
        updated_texts = {}
        if renames:
            others = [other for other in drafts.all().values() if other.id != id]
            updated_texts = await asyncio.to_thread(renaming.update_other_flows, others, id, renames)
        flow = drafts.all()[id]
        if flow.text not in (change.seen, text) or change.settles_disk not in (None, flow.disk):
            drafts.set_aside(flow.file, text, "Saved after a change elsewhere")
            await service.agent.engine.journal.commit()
            error = f"{flow.file} was changed elsewhere. Both texts are kept."
            conflict: EditConflict = {
                "error": error,
                "code": "conflict",
                "mine": text,
                "flow": await _detail(service, flow),
            }
            return Conflict(conflict)
        if change.set_aside and flow.text not in (text, flow.live):
            drafts.set_aside(flow.file, flow.text, change.set_aside)
        if change.settles_disk not in (None, text):
            drafts.set_aside(flow.file, change.settles_disk or "", "On disk during a conflict")
        flow = drafts.save(flow, text, settles_disk=change.settles_disk is not None)
        also = [drafts.save(other, updated_text).id for other, updated_text in updated_texts.items()]
        await service.agent.engine.journal.commit()
    return Json({**await _detail(service, flow), "alsoChanged": also})


@router.delete("/flows/{id}")
async def delete_flow(service: TheDraftService, id: str) -> Json[DeletedFlow]:
    """Remove its draft and its file, and take it out of service."""
    async with service.edit_lock:
        await service.delete(service.drafts.all()[id])
    return Json({"id": id})


@router.post("/flows/{id}/runs")
async def try_flow(
    service: TheDraftService,
    id: str,
    new: NewRun,
    accept: Annotated[str, Header(include_in_schema=False)] = "",
) -> Json[RunOutcome] | Events[RunEvent]:
    """Run the draft, as the flow `ID~test`. Its actions are real. It streams as `POST /api/runs` does."""
    agent, graph = service.agent, await service.prepare_test_run(service.drafts.all()[id])
    admission = agent.admission(f"{id}{TEST_RUN_SUFFIX}/{new.trigger}", new.input, new.session_id, graph)
    if "text/event-stream" in accept:
        return stream_run(agent.engine.stream(None, wanted=is_settled, **admission))
    run_id = await agent.engine.start_once(None, **admission)
    return Json(trace.outcome(await agent.engine.result(run_id, is_settled)))


@router.post("/flows/{id}/preview")
async def preview_template(
    service: TheDraftService, id: str, body: PreviewRequest
) -> Json[TemplatePreview] | Json[Items[Completion]]:
    """A template's value at a node in an earlier run. Without a template, the paths that it could use."""
    graph = await service.check(service.drafts.all()[id])
    run = await StoredRun.load(service.agent.engine.store, ids.read(body.run_id)) if body.run_id else None
    scope = await asyncio.to_thread(previews.scope_at, graph, body.node, run, after=body.after)
    if body.template is not None:
        return Json(
            await asyncio.to_thread(previews.preview, body.template, scope, is_condition=body.is_condition)
        )
    scope["memory"] = dict.fromkeys(service.agent.project.settings.memory, MISSING) | scope["memory"]
    completions: Items[Completion] = {"items": await asyncio.to_thread(previews.completions, scope)}
    return Json(completions)


def _summary(flow: FlowFile, name: str) -> FlowSummary:
    return {"id": flow.id, "file": flow.file, "name": name, "status": flow.status}


async def _detail(service: DraftService, flow: FlowFile) -> FlowDetail:
    graph = await service.check(flow)
    checked, tools = graph.files[-1], sorted(service.toolbox.tools)
    drawn = await asyncio.to_thread(
        diagram, checked, service.scrubbed([*flow.read_errors, *checked.problems])
    )
    jumps = [
        n.name if len(graph.by_name[n.name]) == 1 else n.id for n in graph.nodes.values() if n.takes_input
    ]
    return {
        **_summary(flow, str(drawn["settings"].get("name") or flow.id)),
        **drawn,
        "text": flow.text,
        "diskText": flow.disk if flow.has_disk_conflict else None,
        "suggestions": {
            "toolName": tools,
            "tools": tools,
            "targetNodeId": jumps,
            "broker": sorted(service.agent.project.settings.brokers),
            "flow": sorted(graph.flows),
            **{name: sorted(service.agent.project.settings.channels) for name in _CHANNEL_SETTINGS},
        },
    }
