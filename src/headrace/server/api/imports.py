import asyncio
from typing import Literal, cast

from pydantic import Field
from typing_extensions import TypedDict

from headrace.server.api.common import Body, Json, TheAgent, api_router

router = api_router("flows")


class Upload(Body):
    name: str = Field(min_length=1, max_length=300)
    """The file's name."""
    content: str
    """Its text: a Node-RED or MachinaOs export."""


class ImportedFlow(TypedDict):
    id: str
    file: str
    text: str
    disabled: bool


class ImportNote(TypedDict):
    kind: Literal["placeholder", "difference", "todo"]
    flow: str
    node: str
    message: str


class ImportReport(TypedDict):
    nodes: int
    ready: int
    """How many of the nodes can run here."""
    share: float
    items: list[ImportNote]
    text: str


class ImportResult(TypedDict):
    format: str
    flows: list[ImportedFlow]
    settings: str
    """The YAML that these flows need in headrace.yaml."""
    report: ImportReport


@router.post("/import")
async def import_flows(agent: TheAgent, upload: Upload) -> Json[ImportResult]:
    """Translates a file into flows, with unused ids. It writes nothing, and leaves credentials out."""
    from headrace.authoring.drafts import Drafts
    from headrace.importers import import_text

    bundle = await asyncio.to_thread(
        import_text, upload.name, upload.content, agent.project, Drafts(agent).all()
    )
    for name in bundle.secrets:
        bundle.report.add("todo", f"A credential in the file is left out. Store it: headrace keys set {name}")
    flows: list[ImportedFlow] = [
        {"id": draft.id, "file": draft.file, "text": bundle.files[draft.file], "disabled": draft.is_disabled}
        for draft in bundle.drafts
    ]
    report = cast(ImportReport, bundle.report.as_json())
    return Json(
        {"format": bundle.format, "flows": flows, "settings": bundle.settings_text(), "report": report}
    )
