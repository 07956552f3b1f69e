import os
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

FLOW = """
    nodes: [{type: webhookTrigger, name: in}, {type: slug, name: slug, text: "{{input.title}}"}]
    edges: [{source: in, target: slug}]
"""


@pytest.mark.slow
async def test_a_packages_node_is_in_the_checker_the_schema_and_the_palette(project, tmp_path, monkeypatch):
    project.flow(FLOW)
    assert 'unknown node type "slug"' in (await project.command("check")).out
    [wheel] = WheelBuilder(str(Path(__file__).parents[2] / "examples/headrace-slug")).build(
        directory=str(tmp_path), versions=["standard"]
    )
    with zipfile.ZipFile(wheel) as files:
        files.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)

    assert (await project.command("check")).code == 0
    assert "SlugSettings" in (await project.command("check", "--schema")).json["$defs"]
    server = await project.serve()
    assert "Turns text into lower-case words" in (await server.api("GET", "/node-types")).text
    run = await server.api("POST", "/runs", {"trigger": "in", "input": {"title": "Hello, World"}})
    assert run.json()["output"] == {"slug": "hello-world"}


@pytest.mark.slow
async def test_a_package_that_fails_to_import_disables_only_its_flows(project, tmp_path, monkeypatch):
    package = tmp_path / "site/broken-1.0.dist-info"
    package.mkdir(parents=True)
    (package / "METADATA").write_text("Name: broken\nVersion: 1.0\n")
    (package / "entry_points.txt").write_text("[headrace.nodes]\nslug = absent:Slug\n")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    project.flow(FLOW)
    project.flow("nodes: [{type: trigger, name: start}]", "other")
    deployed = await project.command("deploy")
    assert "Live: other." in deployed.out
    assert "No module named 'absent'" in deployed.err
