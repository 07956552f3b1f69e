"""What a person meets in a shell: completion, progress, and what is said when something is missing."""

import io
import re
import subprocess
import sys

import pytest

from headrace.cli import progress
from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from tests.channels.test_permissions import AGENT, TOOLS, paid, refund
from tests.processes import until

GREETING = """
    nodes: [{type: trigger, name: start}, {type: trigger, name: hello}, {type: say, name: say, text: "{{input}}"}]
    edges: [{source: start, target: say}]
"""


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("run ", ["hello", "main/start", "other/start"]), ("--project . runs --flow o", ["other"])],
)
async def test_names_complete_without_running_the_projects_code(project, monkeypatch, typed, offered):
    project.flow(GREETING)
    project.flow("nodes: [{type: trigger, name: start}]", "other")
    project.tools("open('ran', 'w').close()")
    monkeypatch.setenv("_HEADRACE_COMPLETE", "complete_bash")
    monkeypatch.setenv("COMP_WORDS", f"headrace {typed}")
    monkeypatch.setenv("COMP_CWORD", str(typed.count(" ") + 1))
    assert (await project.command()).out.split() == offered
    assert not (project.root / "ran").exists()


async def test_long_work_shows_on_a_terminal_how_long_it_has_taken(monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: True
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    with progress.progress("Playing [red]"):
        await until(lambda: re.search(r"Playing \[red\] \(\d+ s\)", screen.getvalue()))


@pytest.mark.slow
async def test_a_pipe_gets_utf_8_whatever_the_code_page(project, monkeypatch):
    project.flow(GREETING)
    monkeypatch.setenv("PYTHONIOENCODING", "cp1252")
    assert (await project.command("run", "start", "--input", '"温度 😀"')).json["response"] == "温度 😀"


@pytest.mark.parametrize(
    ("arguments", "code", "told"),
    [(("runs", "show", ""), 2, "is empty"), (("init", "headrace.yaml"), 1, "headrace.yaml")],
)
async def test_an_empty_id_or_a_wrong_path_gets_one_line(project, arguments, code, told):
    finished = await project.command(*arguments)
    [line] = finished.err.splitlines()
    assert (finished.code, told in line) == (code, True)


def test_a_missing_extra_names_the_command_for_this_python():
    with pytest.raises(HeadraceError, match=re.escape(f'{sys.executable} -m pip install ".[otel]"')):
        require_extra("otel", "Tracing", "json", "absent.inner")


def test_help_needs_neither_the_engine_nor_an_http_client():
    script = "import sys, headrace.cli; headrace.cli.build(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"headrace.engine", "httpx2", "rich"}.isdisjoint(loaded)


@pytest.mark.slow
async def test_a_chat_shows_a_confirmation_and_the_next_line_answers_it(project, mock):
    project.tools(TOOLS % "confirm=True")
    project.flow(AGENT.replace("channels: [chat], ", ""))
    mock.script(refund(), "It is paid.")
    shown = (await project.command("chat", stdin="Refund it\nyes\n")).out
    assert re.findall("Shall I do this|It is paid|Run ", shown) == ["Shall I do this", "It is paid"], shown
    assert paid(project) == ["A1 20"]
