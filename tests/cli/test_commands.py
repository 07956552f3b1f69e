import json
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib.util import find_spec

import pytest

from headrace import starters
from headrace.security.keys import load_or_create_token
from tests.mock_models import Fail

GREETING = """
    nodes:
      - {type: webhookTrigger, name: start}
      - {type: set, name: keep, memory: {name: "{{input.name}}"}}
      - {type: approval, name: ok}
      - {type: say, name: say, text: "Hello {memory.name}"}
    edges:
      - {source: start, target: keep}
      - {source: keep, target: ok, condition: "memory.name === 'staff'"}
      - {source: keep, target: say, condition: else}
      - {source: ok, target: say}
"""


@pytest.mark.slow
@pytest.mark.parametrize("is_served", [False, True], ids=["alone", "with a server"])
async def test_commands_work_with_or_without_a_server(project, is_served):
    project.flow(GREETING)
    if is_served:
        await project.serve()
    ran = await project.command("run", "start", "--input", '{"name": "Zoë"}', "--session", "s/1")
    assert (ran.code, ran.json["status"], ran.json["response"]) == (0, "completed", "Hello Zoë")
    assert (await project.command("run", "start")).code == 1
    assert [run["status"] for run in (await project.command("runs", "--json")).json["items"]] == [
        "failed",
        "completed",
    ]
    assert "memory.name = 'Zoë'" in (await project.command("sessions", "show", "s/1")).out

    project.flow(GREETING.replace("Hello", "Welcome"))
    assert (await project.command("deploy")).out.strip() == "Live: main."
    assert (await project.command("run", "start", "--input", "-", stdin='{"name": "staff"}')).json[
        "status"
    ] == "approval"
    [approval] = (await project.command("approvals", "list", "--json")).json["items"]
    assert (await project.command("approvals", "approve", approval["id"])).json["response"] == "Welcome staff"

    assert (await project.command("backup", "copy.db")).code == 0
    with closing(sqlite3.connect(project.root / "copy.db")) as copy:
        assert copy.execute("SELECT COUNT(*) FROM runs").fetchone() == (3,)


async def test_exit_codes_and_messages(project):
    project.flow(GREETING)
    for arguments, code, told in [
        (("run", "start", "--input", "{name"), 2, "--input needs JSON"),
        (("run", "strat"), 1, 'Did you mean "start"'),
        (("--project", "absent", "check"), 2, "There is no folder"),
        (("check", "--project", "flows"), 2, "is not a project"),
        (("nonsense",), 2, "No such command"),
    ]:
        finished = await project.command(*arguments)
        assert (finished.code, told in finished.err) == (code, True), finished
    project.flow("nodes: [{type: junction, name: alone}]")
    assert [(await project.command("check", *more)).code for more in ((), ("--strict",))] == [0, 1]


@pytest.mark.slow
async def test_a_second_server_on_the_same_data_is_refused(project):
    server = await project.serve()
    second = await project.command("serve", "--port", "0")
    assert (second.code, f"{server.url} is already using" in second.err) == (1, True)


@pytest.mark.slow
async def test_keys_are_encrypted_and_go_only_to_their_provider(project, mock, site, monkeypatch, tmp_path):
    monkeypatch.delenv("HEADRACE_MASTER_KEY")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert (await project.command("keys", "set", "mock", stdin="sk-very-private\r\n")).code == 0
    assert [
        path for path in project.root.rglob("*") if path.is_file() and b"very-private" in path.read_bytes()
    ] == []
    assert [project.root in path.parents for path in tmp_path.rglob("master.key")] == [False]
    assert "model-c" in (await project.command("keys", "validate", "mock")).out
    assert mock.requests[0].headers["authorization"] == "Bearer sk-very-private"
    mock.script(Fail(401))
    assert (await project.command("keys", "validate", "mock")).code == 1

    project.write("headrace.yaml", f"providers: {{mock: {{kind: openai-compatible, baseUrl: '{site.url}'}}}}")
    moved = await project.command("keys", "validate", "mock")
    assert (moved.code, "headrace keys set mock" in moved.err, site.received) == (1, True, [])
    await project.command("keys", "remove", "mock")
    assert "store" not in (await project.command("keys", "list")).out


async def test_init_uses_a_key_that_it_finds_and_overwrites_nothing(project, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "some-key")
    assert (await project.command("init", "new")).code == 0
    assert "model: anthropic:" in (project.root / "new/headrace.yaml").read_text()
    refused = await project.command("init")
    assert (refused.code, "mock" in (project.root / "headrace.yaml").read_text()) == (1, True)


@pytest.mark.slow
async def test_chat_shows_nodes_tools_and_replies(project, mock):
    shutil.rmtree(project.root)
    starters.create(project.root, "support")
    project.settings("channels: {site: {kind: web}}")
    mock.script("It is \x1b[31mfree.")
    out = (await project.command("chat", stdin="How much is delivery?\nA-1001\n/memory\n")).out
    for shown in ("agent> It is", "· look-up", "lookupOrder(orderId='A-1001')", '"orderTotal": 40'):
        assert shown in out
    assert "\x1b" not in out


@pytest.mark.slow
async def test_shadow_mode_records_actions_on_data_of_its_own(project, site):
    project.flow(f"""
        nodes:
          - {{type: webhookTrigger, name: in}}
          - {{type: httpRequest, name: read, url: "{site.url}/read"}}
          - {{type: httpRequest, name: act, method: POST, url: "{site.url}/act", body: "{{{{read.body}}}}"}}
        edges: [{{source: in, target: read}}, {{source: read, target: act}}]
    """)
    real, shadow = await project.serve(), await project.serve("--shadow")
    run = (await shadow.http.post("/webhook/in")).json()
    action = (await shadow.api("GET", f"/runs/{run['runId']}")).json()["effects"][1]
    assert (action["arguments"]["body"], action["result"]["shadow"]) == ({"ok": True}, True)
    assert [arrival.path for arrival in site.received] == ["/read"]
    assert (await real.api("GET", "/runs")).json()["items"] == []


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.skipif(not find_spec("mistralrs"), reason="Needs the extra `local`.")
async def test_the_chat_starter_remembers_a_name_through_a_kill_with_a_real_model(project):
    shutil.rmtree(project.root)
    starters.create(project.root, "chat")
    server = await project.serve()

    async def say(user, message):
        form = {"content-type": "application/x-www-form-urlencoded"}
        body = json.dumps({"user_id": user, "message": message})
        return (await server.http.post("/webhook/chat", content=body, headers=form)).json()["response"]

    await say("user123", "My name is Alex")
    await server.kill()
    await server.start()
    assert "Your name is Alex" in await say("user123", "What is my name?")
    assert "Alex" not in await say("user456", "What is my name?")


def test_those_who_make_a_master_key_at_once_get_the_same_one(tmp_path):
    with ThreadPoolExecutor(8) as threads:
        assert len(set(threads.map(load_or_create_token, [tmp_path / "new" / "master.key"] * 8))) == 1
