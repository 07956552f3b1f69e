"""`headrace check` names a retired model, and the project itself suggests none."""

import re
from pathlib import Path

import pytest

from headrace.llm.providers import retirement
from tests.llm import flows
from tests.llm.conftest import ask

ROOT = Path(__file__).parents[2]
KINDS = {"gpt": "openai", "claude": "anthropic", "gemini": "gemini"}


@pytest.mark.slow
async def test_check_names_each_with_its_date_and_successor(project):
    project.write("headrace.yaml", "retention: 1d\nmodel: claude-sonnet-4.5")
    project.flow(flows.agent("model: [gpt-5.6-terra, gemini-2.5-pro]"))
    checked = await project.command("check")
    assert checked.code == 0
    assert (
        'headrace.yaml:2: warning: The model "claude-sonnet-4-5" was retired on 2026-11-30. Use claude'
        in checked.out
    )
    assert '"bot": The model "gemini-2.5-pro" was retired' in checked.out and "2 warnings" in checked.out


async def test_a_server_logs_the_notice_once(models, caplog):
    for _ in range(2):
        await models.complete(ask("claude-sonnet-4.5"))
    assert caplog.text.count("was retired") == 1


def test_no_default_example_or_page_names_one():
    folders = [ROOT / name for name in ("src", "docs", "examples", "benchmarks/wide", "benchmarks/apps")]
    files = [ROOT / "README.md", *(file for folder in folders for file in folder.rglob("*"))]
    named = {
        (file.name, KINDS[family], name.replace(".", "-") if family == "claude" else name)
        for file in files
        if file.suffix in (".md", ".py", ".yaml")
        for name, family in re.findall(r"\b((gpt|claude|gemini)-[\w.-]*\w)", file.read_text("utf-8"))
    }
    assert named
    assert [each for each in named if retirement.notice(*each[1:])] == []
