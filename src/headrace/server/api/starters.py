from typing_extensions import TypedDict

from headrace import starters
from headrace.authoring.drafts import write_file
from headrace.common.errors import HeadraceError
from headrace.config.document import Document, read_text
from headrace.project.layout import SETTINGS_FILE
from headrace.server.api.common import Items, Json, TheDraftService, api_router

router = api_router("flows")


class Starter(TypedDict):
    id: str
    name: str
    description: str | None
    types: list[str]
    """The node types that it uses."""


class InstalledStarter(TypedDict):
    flows: list[str]
    """The ids of the new drafts, with the main one first."""
    files: list[str]
    """The other files that were copied."""


@router.get("/starters")
async def list_starters() -> Json[Items[Starter]]:
    return Json(
        {"items": [_starter(name) for name in sorted(starters.names(), key=lambda name: name != "chat")]}
    )


@router.post("/starters/{name}")
async def use_starter(service: TheDraftService, name: str) -> Json[InstalledStarter]:
    """Its flows become drafts. Its tools and tests are copied. Its playbooks are too, if the project has no flows."""
    root, files = service.agent.project.root, starters.files_of(name)
    flows = {path.stem: read_text(source) for path, source in files.items() if path.parts[0] == "flows"}
    existing = service.drafts.all()
    if taken := sorted(flows.keys() & existing.keys()):
        raise HeadraceError("conflict", f'This project already has the flow "{taken[0]}".')
    # A playbook is added to every conversation prompt, so it would change the existing flows.
    left_out = ("flows", SETTINGS_FILE, *(["playbooks"] if existing else []))
    copied = [p for p in files if p.parts[0] not in left_out and not (root / p).exists()]
    for path in copied:
        write_file(root / path, read_text(files[path]))
    created = [service.drafts.create(stem, text).id for stem, text in flows.items()]
    await service.agent.deploy(only=[path.as_posix() for path in copied])
    await service.agent.engine.journal.commit()
    return Json(
        {"flows": sorted(created, key=lambda id: id != name), "files": [p.as_posix() for p in copied]}
    )


def _starter(name: str) -> Starter:
    files = {path: source for path, source in starters.files_of(name).items() if path.parts[0] == "flows"}
    flows = [Document("", read_text(files[p])).data for p in sorted(files, key=lambda p: p.stem != name)]
    return {
        "id": name,
        "name": flows[0].get("name", name),
        "description": flows[0].get("description"),
        "types": list(dict.fromkeys(node["type"] for flow in flows for node in flow["nodes"])),
    }
