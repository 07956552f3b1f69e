"""Runs the examples in the docs. A block whose first line names a file is part of its page's project."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest

from headrace.config.document import Document
from headrace.evaluation.files import check_evaluations
from headrace.project.folder import Project
from headrace.testing import scenarios

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(
    r"^```(yaml|python)\n(?:# ((?:flows/|tools/|tests/|evals/|headrace\.)\S+)[^\n]*\n)?(.*?)^```", re.M | re.S
)
TABLE = re.compile(r"^`(evals/\S+)`:\n\n```csv\n(.*?)^```", re.M | re.S)
DOCUMENT = re.compile(r"^```markdown\n<!-- (knowledge/\S+) -->\n(.*?)^```", re.M | re.S)


def blocks(page):
    text = page.read_text("utf-8")
    return [*BLOCK.findall(text), *(("data", *file) for file in TABLE.findall(text) + DOCUMENT.findall(text))]


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
async def test_examples_check_and_run(project, page):
    settings = {"model": "local:any", "brokers": {"default": {"url": "mqtt://127.0.0.1"}}}
    for number, (language, file, text) in enumerate(blocks(page)):
        if file == "headrace.yaml":
            settings |= Document(file, text).data
        elif file:
            project.write(file, text)
        elif language == "yaml":
            assert text.startswith("- "), f"This is not a list of nodes, and names no file:\n{text}"
            project.flow(f"nodes:\n{text}", f"nodes-{number}")
    project.write("headrace.yaml", json.dumps(settings))
    checked = Project(project.root)
    graph, problems = checked.check(toolbox := checked.toolbox())
    problems += check_evaluations(project.root, graph, toolbox.tools)
    assert [str(each) for each in problems if each.severity == "error"] == []
    assert [failure for each in scenarios(project.root) if (failure := await each.failure())] == []
    for script in (text for language, file, text in blocks(page) if language == "python" and not file):
        project.write("example.py", script)
        command = ("-m", "pytest", "-q", "example.py") if "import pytest" in script else ("example.py",)
        process = await asyncio.create_subprocess_exec(sys.executable, *command, cwd=project.root)
        assert await process.wait() == 0, script


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.S)
    for file, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / file if file else page
        assert target.exists(), file
        if heading:
            titles = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
