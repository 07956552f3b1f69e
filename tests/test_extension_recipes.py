"""Applies the recipes in docs/extending.md to a copy of the source, and uses what they add."""

import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
RECIPE = re.compile(r"^```(py|diff)\n# (src/\S+)\n(.*?)^```", re.M | re.S)

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def extended_source(tmp_path_factory):
    copy = tmp_path_factory.mktemp("extended")
    shutil.copytree(ROOT / "src", copy / "src")
    for language, file, text in RECIPE.findall((ROOT / "docs/extending.md").read_text("utf-8")):
        if language == "diff":
            added, following = (line[1:] for line in text.splitlines())
            text = (
                (copy / file).read_text("utf-8").replace(f"\n{following}\n", f"\n{added}\n{following}\n", 1)
            )
        (copy / file).write_text(text, "utf-8")
    return copy / "src"


@pytest.fixture(autouse=True)
def commands_use_it(extended_source, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(extended_source))


async def test_a_trigger_answers_on_its_own_route(project):
    project.flow("nodes: [{type: pingTrigger, name: alive}]")
    server = await project.serve()
    answers = [await server.http.post("/ping/alive/oven", headers={"idempotency-key": "k"}) for _ in range(2)]
    [run_id] = {answer.json()["runId"] for answer in answers}
    assert (await server.api("GET", f"/runs/{run_id}")).json()["input"] == {"device": "oven"}


async def test_a_provider_is_called_with_its_key(project, mock, monkeypatch):
    monkeypatch.setenv("ACME_API_KEY", "the-key-of-acme")
    project.write("headrace.yaml", f'providers: {{acme: {{baseUrl: "{mock.url}/v1"}}}}')
    project.flow("""
        nodes: [{type: trigger, name: go}, {type: aiAgent, name: agent, model: "acme:one", prompt: Hi, temperature: 1}]
        edges: [{source: go, target: agent}]
    """)
    assert (await project.command("run", "go")).code == 0
    [request] = mock.requests
    assert (request.headers["authorization"], "temperature" in request.body) == (
        "Bearer the-key-of-acme",
        False,
    )


async def test_a_stored_entity_is_exported_and_erased(project):
    project.flow("nodes: [{type: trigger, name: go}]")
    run = (await project.command("run", "go", "--customer", "ann")).json
    file = project.root / ".headrace/headrace.db"
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("INSERT INTO ratings VALUES (?, 'ann', 'A fine zebra')", (int(run["id"], 16),))
    assert "A fine zebra" in (await project.command("customers", "export", "ann")).out
    assert (await project.command("customers", "erase", "ann")).code == 0
    assert not any(b"zebra" in each.read_bytes() for each in file.parent.glob("headrace.db*"))


async def test_an_api_route_is_served_and_needs_the_token(project):
    project.flow("nodes: [{type: trigger, name: go}]")
    server = await project.serve()
    assert (await server.http.get("/api/about")).status_code == 401
    headers = {"authorization": f"Bearer {server.token}"}
    assert (await server.http.get("/api/about", headers=headers)).json() == {"liveFlows": 1}
