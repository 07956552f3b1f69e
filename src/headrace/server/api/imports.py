import asyncio

from fastapi import APIRouter
from pydantic import Field

from headrace.server.api.common import Body, Json, TheAgent

router = APIRouter(tags=["flows"])


class Upload(Body):
    name: str = Field(min_length=1, max_length=300)
    """The file's name."""
    content: str
    """Its text: a Node-RED or MachinaOs export."""


@router.post("/import")
async def import_flows(agent: TheAgent, upload: Upload) -> Json:
    """Translates a file into flows, under ids that are free. It writes nothing, and leaves credentials out."""
    from headrace.authoring.drafts import Drafts
    from headrace.importers import import_text

    bundle = await asyncio.to_thread(
        import_text, upload.name, upload.content, agent.project, Drafts(agent).all()
    )
    for name in bundle.secrets:
        bundle.report.add("todo", f"A credential in the file is left out. Store it: headrace keys set {name}")
    flows = [
        {"id": draft.id, "file": draft.file, "text": bundle.files[draft.file], "disabled": draft.is_disabled}
        for draft in bundle.drafts
    ]
    report = bundle.report.as_json()
    return Json(
        {"format": bundle.format, "flows": flows, "settings": bundle.settings_text(), "report": report}
    )
