"""Each file in tests/data is a database as one released format stored it. None is ever rewritten."""

import gzip
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from headrace.common.values import pack
from headrace.store.schema import MIGRATIONS
from tests.mock_models import Call

DATA = Path(__file__).parents[1] / "data"
FLOW = """
    nodes:
      - {type: trigger, name: ask}
      - {type: aiAgent, name: agent, prompt: "{{input}}", tools: [pay]}
      - {type: simpleMemory, name: history}
      - {type: trigger, name: talk}
      - {type: set, name: keep, memory: {first: "{{input}}"}}
      - {type: say, name: wait, text: Go on., humanInTheLoop: true}
      - {type: function, name: count, code: "flow.set('n', (flow.get('n') ?? 0) + 1); return {n: flow.get('n')};"}
    edges:
      - {source: ask, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: talk, target: keep}
      - {source: keep, target: wait}
      - {source: wait, target: count}
"""
ODD = {"id": 2**70, "raw": b"\xff\x00"}


@pytest.fixture
def project(project):
    project.settings("retention: forever")
    project.tools("@tool(approval=True)\ndef pay(amount: int): return amount")
    project.flow(FLOW)
    return project


async def test_the_present_format_has_its_file(project, mock):
    """For a new format, this writes the file to commit."""
    file = DATA / f"format-{len(MIGRATIONS)}.db.gz"
    if not file.exists():
        agent = await project.open()
        mock.script("Hello.", Call("pay", {"amount": 7}))
        for trigger, input, session in [
            ("ask", "Hi", None),
            ("ask", "Pay", None),
            *[("talk", ODD, s) for s in "aab"],
        ]:
            await agent.invoke(trigger, input, session_id=session)
        await agent.database.backup(project.root / "copy")
        file.write_bytes(gzip.compress((project.root / "copy").read_bytes()))
        pytest.fail(f"Wrote {file.name}.")


@pytest.mark.parametrize("file", sorted(DATA.glob("format-*.db.gz")), ids=lambda file: file.name)
async def test_stored_runs_conversations_and_variables_go_on(project, mock, file):
    (project.root / ".headrace").mkdir()
    (project.root / ".headrace/headrace.db").write_bytes(gzip.decompress(file.read_bytes()))
    agent = await project.open()
    runs = (await project.api("GET", "/runs")).json()["items"][::-1]
    assert [run["status"] for run in runs] == ["completed", "approval", "waiting", "completed", "waiting"]
    assert (await agent.trace(runs[2]["id"]))["input"] == ODD

    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await agent.decide(approval["id"], True)
    assert (await agent.result(runs[1]["id"])).status == "completed"
    assert [text for _, text in mock.requests[0].messages if text] == ["Hi", "Hello.", "Pay", "7"]

    resumed = await agent.invoke("talk", {}, session_id="b")
    assert (resumed.output["n"], resumed.memory) == (2, {"first": ODD})


@pytest.mark.parametrize("machine", ["oven", "o" * 250], ids=["short", "long"])
async def test_a_guard_goes_on_from_the_value_that_format_2_stored(project, machine):
    (project.root / ".headrace").mkdir()
    file = project.root / ".headrace/headrace.db"
    file.write_bytes(gzip.decompress((DATA / "format-2.db.gz").read_bytes()))
    with closing(sqlite3.connect(file)) as database, database:
        row = ("guards", f"plant/limits for {machine}", pack([[200, None, None]]))
        database.execute("INSERT INTO state VALUES (?, ?, ?)", row)
    project.flow(
        """
        nodes:
          - {type: trigger, name: go}
          - {type: guard, name: limits, value: "{{input.to}}", maxChange: 10, key: "{{input.machine}}"}
        edges: [{source: go, target: limits}]
        """,
        "plant",
    )
    agent = await project.open()
    runs = [await agent.invoke("go", {"machine": machine, "to": to}) for to in (240, 205)]
    ports = [(await agent.trace(run.id))["steps"][-1]["port"] for run in runs]
    assert ports == ["rejected", "main"]
