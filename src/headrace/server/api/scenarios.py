import re

from typing_extensions import TypedDict

from headrace.authoring.drafts import write_file
from headrace.common.errors import HeadraceError
from headrace.server.api.common import Body, Json, TheAgent, api_router
from headrace.testing.recording import scenario_of

router = api_router("runs")


class NewScenario(Body):
    name: str | None = None
    """The file's stem. Defaults to `run-` and the id."""


class ScenarioText(TypedDict):
    yaml: str


class SavedScenario(ScenarioText):
    file: str


@router.get("/runs/{id}/scenario")
async def get_scenario(agent: TheAgent, id: str) -> Json[ScenarioText]:
    """A run, or a session's conversation, as the text of a scenario."""
    return Json({"yaml": await scenario_of(agent, id)})


@router.post("/runs/{id}/scenario")
async def save_scenario(agent: TheAgent, id: str, new: NewScenario | None = None) -> Json[SavedScenario]:
    """Write that scenario into the project's tests folder."""
    text = await scenario_of(agent, id)
    stem = re.sub(r"[^\w-]+", "-", (new and new.name) or f"run-{id}")[:80]
    file = f"tests/{stem}.yaml"
    path = agent.project.root / file
    if path.exists():
        raise HeadraceError("conflict", f"{file} exists already. Choose another name.")
    write_file(path, text)
    return Json({"file": file, "yaml": text})
