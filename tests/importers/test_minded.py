import json
from pathlib import Path

import pytest

from headrace.common.errors import HeadraceError
from headrace.importers import import_path, writing
from headrace.project.folder import Project
from tests.importers.conftest import told

FLOW = """\
# Our main flow.
name: Orders
nodes:
  - {type: trigger, triggerType: manual, name: Ask}
  - type: promptNode
    name: Greet
    prompt: Greet <%= memory.name %>.
  - type: tool
    name: Look up
    toolName: lookupOrder
    parameters: {orderId: "7"}
  - {type: appTool, name: Tell sales, appName: Slack}
edges:
  - {source: Ask, target: Greet, type: stepForward}
  - {source: Greet, target: Look up, type: stepForward}
  - {source: Look up, target: Tell sales, type: stepForward}
"""
FILES = {
    "minded.json": json.dumps({"flows": ["./src/flows"], "tools": ["./src/tools"], "playbooks": ["./books"]}),
    "src/flows/orders.yaml": FLOW,
    "src/tools/orders.ts": "const a = {name: 'lookupOrder', description: 'x'}, b = {name: 'refund', description: 'y'};",
    "books/tone.yaml": "name: Tone\nblocks: [{type: paragraph, data: {text: Be kind.}}]\n",
}


@pytest.fixture
def folder(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "minded" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "minded" / name).write_text(text)
    return tmp_path / "minded"


async def test_flows_and_playbooks_load_and_the_report_lists_the_tools(project, folder, mock):
    bundle = import_path(folder, Project(project.root))
    writing.write(bundle, overwrite=False)
    assert "lookupOrder in Python, in tools/lookup_order.py, after src/tools/orders.ts" in told(
        bundle, "todo"
    )
    assert "tool refund" in told(bundle, "todo")
    assert (bundle.report.ready, bundle.report.nodes) == (2, 4)
    assert bundle.files["flows/orders.yaml"].startswith("# Our main flow.")
    run = await (await project.open()).invoke("Ask", "Hello")
    assert "Be kind." in mock.requests[0].system
    assert "Greet (not set)." in mock.requests[0].system
    assert "still to be written" in run.error["message"]


def test_a_manifest_cannot_name_files_outside_its_folder(project, folder):
    (folder / "minded.json").write_text('{"flows": [".."]}')
    with pytest.raises(HeadraceError, match="outside its folder"):
        import_path(folder / "minded.json", Project(project.root))


def test_a_manifest_as_people_write_it_and_what_is_not_carried_over(project, folder, monkeypatch):
    manifest = {"flows": [".\\src\\flows", str(folder / "src"), "typo"], "llm": {"name": "ChatOther"}}
    manifest["llm"]["properties"] = {"model": "m"}
    (folder / "minded.json").write_text(json.dumps(manifest))
    (folder / "src/tools/old.ts").write_bytes("// é".encode("latin-1"))
    (folder / "src/flows/more.yaml").write_text("nodes: [{type: tool, name: Again, toolName: lookup_order}]")
    monkeypatch.chdir(folder.parent)
    bundle = import_path(Path("minded"), Project(project.root))
    assert sorted(bundle.files) == [
        *("flows/more.yaml", "flows/orders.yaml"),
        *("tools/lookup_order.py", "tools/lookup_order_2.py"),
    ]
    assert "promptNode" in bundle.files["flows/orders.yaml"]
    assert "lists typo" in told(bundle, "todo")
    assert '"ChatOther" is not under providers' in told(bundle, "todo")


def test_a_flow_with_anchors_is_imported(project, folder):
    (folder / "src/flows/orders.yaml").write_text(
        "nodes:\n"
        "  - {type: tool, name: One, toolName: t, parameters: &shared {who: <%= memory.name %>}}\n"
        "  - {type: tool, name: Two, toolName: t, parameters: *shared}\n"
    )
    assert import_path(folder, Project(project.root)).files["flows/orders.yaml"].count("{{memory.name}}") == 2
