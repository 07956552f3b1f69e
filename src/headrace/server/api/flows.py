import asyncio
import shutil
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Request, Response
from pydantic import Field

from headrace import starters
from headrace.authoring import previews, spelling
from headrace.authoring.drafts import FlowFile
from headrace.authoring.drawing import drawing
from headrace.authoring.edits import Edit, Rename, edit
from headrace.authoring.node_types import flow_settings, node_types
from headrace.authoring.workbench import Workbench
from headrace.engine import ids, trace
from headrace.engine.callers import is_settled
from headrace.engine.log import StoredRun
from headrace.errors import HeadraceError
from headrace.flow.document import Document, read_text
from headrace.flow.graph import TRIAL_SUFFIX
from headrace.layout import SETTINGS_FILE
from headrace.script.scope import MISSING
from headrace.server.api.common import Body, Events, Json, TheAgent
from headrace.server.api.runs import NewRun, shown

router = APIRouter(tags=["flows"])


async def _workbench(request: Request, agent: TheAgent) -> Workbench:
    if not hasattr(request.app.state, "workbench"):
        request.app.state.workbench = Workbench(agent)
    bench: Workbench = request.app.state.workbench
    return bench


TheBench = Annotated[Workbench, Depends(_workbench)]


class NewFlow(Body):
    name: str = Field(min_length=1, max_length=200, pattern=r"\S")
    text: str | None = None
    """By default, an empty flow of that name."""


class Change(Body):
    seen: str
    """The flow's text as the author last saw it."""
    text: str | None = None
    """A whole new text."""
    edits: list[Edit] = Field(default_factory=list)
    set_aside: str | None = Field(default=None, max_length=100)
    """Keep the text that this replaces among the flow's versions, for this reason."""
    settles_disk: str | None = None
    """The text on disk, once the author has seen that it changed and has chosen what to keep."""


class Preview(Body):
    node: str
    after: bool = False
    """See what the node's edges see."""
    run_id: str | None = None
    template: Any = None
    is_condition: bool = False
    """The template is an edge's JavaScript."""


@router.get("/node-types")
async def list_node_types() -> Json:
    """Each node type with the JSON Schema of its settings, and the schema of a flow's own."""
    return Json({"items": await asyncio.to_thread(node_types), "flow": flow_settings()})


@router.get("/flows")
async def list_flows(bench: TheBench) -> Json:
    """Those on disk, those that are live, and drafts."""
    flows = bench.drafts.all().values()
    return Json({"items": await asyncio.to_thread(lambda: list(map(_summary, flows)))})


@router.post("/flows")
async def create_flow(bench: TheBench, new: NewFlow) -> Json:
    """A draft. Nothing is written to the project until it is deployed."""
    if new.text is None:
        heading = spelling.entry("name", new.name.strip(), 0)
        flow = bench.drafts.create(new.name.lower(), f"{heading}\n\nnodes: []\n\nedges: []\n")
    else:
        flow = bench.drafts.create(new.name, new.text)
    await bench.agent.engine.journal.commit()
    return Json(await _whole(bench, flow))


@router.get("/flows/{id}")
async def get_flow(bench: TheBench, id: str) -> Json:
    """Its draft or else its file, as text and as the canvas draws it, with its problems."""
    return Json(await _whole(bench, bench.drafts.get(id)))


@router.patch("/flows/{id}")
async def change_flow(bench: TheBench, id: str, change: Change) -> Json:
    """Save a draft. If the flow is no longer as `seen`, this change is set aside, and 409 carries both texts."""
    drafts = bench.drafts
    async with bench.changing:
        text = change.seen if change.text is None else change.text
        if change.edits:
            text = await asyncio.to_thread(edit, text, id, change.edits)
        flow = drafts.get(id)
        if flow.text not in (change.seen, text) or change.settles_disk not in (None, flow.disk):
            drafts.set_aside(flow.file, text, "Saved after a change elsewhere")
            await bench.agent.engine.journal.commit()
            error = f"{flow.file} was changed elsewhere. Both texts are kept."
            return Json(
                {"error": error, "code": "conflict", "mine": text, "flow": await _whole(bench, flow)}, 409
            )
        if change.set_aside and flow.text not in (text, flow.live):
            drafts.set_aside(flow.file, flow.text, change.set_aside)
        if change.settles_disk not in (None, text):
            drafts.set_aside(flow.file, change.settles_disk or "", "On disk during a conflict")
        flow = drafts.save(flow, text, settles_disk=change.settles_disk is not None)
        renames = [each for each in change.edits if isinstance(each, Rename)]
        also = [other for each in renames for other in bench.follow_rename(flow, each.node, each.to.strip())]
        await bench.agent.engine.journal.commit()
    return Json(await _whole(bench, flow) | {"alsoChanged": also})


@router.delete("/flows/{id}")
async def delete_flow(bench: TheBench, id: str) -> Json:
    """Remove its draft and its file, and take it out of service."""
    async with bench.changing:
        await bench.delete(bench.drafts.get(id))
    return Json({"id": id})


@router.post("/flows/{id}/runs")
async def try_flow(
    bench: TheBench, id: str, new: NewRun, accept: Annotated[str, Header(include_in_schema=False)] = ""
) -> Response:
    """Run the draft, as the flow `ID~test`. Its actions are real. It streams as `POST /api/runs` does."""
    agent, graph = bench.agent, await bench.trial(bench.drafts.get(id))
    admission = agent.admission(f"{id}{TRIAL_SUFFIX}/{new.trigger}", new.input, new.session_id, graph)
    if "text/event-stream" in accept:
        return Events(shown(agent.engine.stream(None, wanted=is_settled, **admission)))
    run_id = await agent.engine.start_once(None, **admission)
    return Json(trace.outcome(await agent.engine.result(run_id, is_settled)))


@router.post("/flows/{id}/preview")
async def preview_template(bench: TheBench, id: str, asked: Preview) -> Json:
    """A template's value at a node in an earlier run. Without a template, the paths that it could use."""
    flow = bench.drafts.get(id)
    graph = await bench.check(flow)
    run = await StoredRun.load(bench.agent.engine.store, ids.read(asked.run_id)) if asked.run_id else None
    scope = previews.visible(graph, graph.files[-1], asked.node, run, after=asked.after)
    if asked.template is not None:
        return Json(
            await asyncio.to_thread(previews.preview, asked.template, scope, is_condition=asked.is_condition)
        )
    scope["memory"] = dict.fromkeys(bench.agent.project.settings.memory, MISSING) | scope["memory"]
    return Json({"items": previews.completions(scope)})


@router.get("/starters")
async def list_starters() -> Json:
    return Json(
        {"items": [_starter(name) for name in sorted(starters.names(), key=lambda name: name != "chat")]}
    )


@router.post("/starters/{name}")
async def use_starter(bench: TheBench, name: str) -> Json:
    """Its flows become drafts. Its tools, playbooks and tests are copied, but never over a file that exists."""
    root, files = bench.agent.project.root, starters.files_of(name)
    flows = {path.stem: read_text(source) for path, source in files.items() if path.parts[0] == "flows"}
    if taken := sorted(flows.keys() & bench.drafts.all().keys()):
        raise HeadraceError("conflict", f'This project already has the flow "{taken[0]}".')
    copied = [p for p in files if p.parts[0] not in ("flows", SETTINGS_FILE) and not (root / p).exists()]
    for path in copied:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(files[path], root / path)
    created = [bench.drafts.create(stem, text).id for stem, text in flows.items()]
    await bench.agent.deploy(only=[path.as_posix() for path in copied])
    await bench.agent.engine.journal.commit()
    return Json(
        {"flows": sorted(created, key=lambda id: id != name), "files": [p.as_posix() for p in copied]}
    )


def _starter(name: str) -> dict[str, Any]:
    files = {path: source for path, source in starters.files_of(name).items() if path.parts[0] == "flows"}
    flows = [Document("", read_text(files[p])).data for p in sorted(files, key=lambda p: p.stem != name)]
    return {
        "id": name,
        "name": flows[0].get("name", name),
        "description": flows[0].get("description"),
        "types": list(dict.fromkeys(node["type"] for flow in flows for node in flow["nodes"])),
    }


def _summary(flow: FlowFile) -> dict[str, Any]:
    return {"id": flow.id, "file": flow.file, "name": flow.name, "status": flow.status}


async def _whole(bench: Workbench, flow: FlowFile) -> dict[str, Any]:
    graph = await bench.check(flow)
    tools = sorted(bench.toolbox.tools)
    jumps = [
        n.name if len(graph.by_name[n.name]) == 1 else n.id for n in graph.nodes.values() if n.takes_input
    ]
    brokers = sorted(bench.agent.project.settings.brokers)
    drawn = await asyncio.to_thread(lambda: _summary(flow) | drawing(graph.files[-1]))
    drawn["problems"] = bench.agent.project.secrets.scrub(drawn["problems"])
    return {
        **drawn,
        "text": flow.text,
        "diskText": flow.disk if flow.has_disk_conflict else None,
        "suggestions": {
            "toolName": tools,
            "tools": tools,
            "targetNodeId": jumps,
            "broker": brokers,
            "flow": sorted(graph.flows),
        },
    }
