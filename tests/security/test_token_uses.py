"""Sealed tokens and secrets with tools, models and a webhook's caller."""

import base64
import json
import re

import pytest
from aiohttp import web

from headrace.config.problems import errors_in
from headrace.project.folder import Project
from headrace.testing import scenarios
from headrace.testing.recording import scenario_of
from tests.mcp.test_mcp import speak_by_hand
from tests.mock_models import Call
from tests.processes import until
from tests.security.test_tokens import (
    BEARER,
    COOKIE,
    TOKEN,
    assert_nothing_shows,
    chain,
    echo,
    login,
    request,
    script,
)
from tests.security.test_tokens import issuer as issuer

ACCESS = "{{login.body.access_token}}"
STAND_IN = re.compile(r"sealed_\w+")


def keeping(project, signature, body):
    """A tool that writes its first argument to a file."""
    first = signature.partition(":")[0]
    keep = f"pathlib.Path({str(project.root / 'got')!r}).write_text({first})"
    project.tools(f"import pathlib\n@tool\ndef use({signature}):\n    {keep}\n    {body}")


def tool(**settings):
    return {"type": "tool", "name": "use", "toolName": "use", **settings}


@pytest.mark.parametrize(
    "body",
    [
        "return ToolResult(result=[token, ctx.memory], memory={'kept': token})",
        "raise ValueError(f'{token} {ctx.memory}')",
        "return ctx.llm(token, system=token)",
    ],
    ids=["returns it", "raises it", "prompts with it"],
)
async def test_a_python_tool_gets_the_token_and_cannot_let_it_slip(project, issuer, mock, caplog, body):
    keeping(project, "token: str, ctx: Context", f"assert ctx.memory['sid'].endswith('%3D1'); {body}")
    keep = {"type": "set", "name": "keep", "memory": {"sid": "{{input.cookies.sid}}"}}
    run = await (await project.open(chain(login(issuer), keep, tool(parameters={"token": ACCESS})))).invoke(
        "start"
    )
    assert (project.root / "got").read_text() == TOKEN
    assert "AssertionError" not in str(run.error)
    await assert_nothing_shows(project, run.id, caplog.text, [each.messages for each in mock.requests])


async def test_a_token_that_a_tool_fetches_is_sealed_too(project, site):
    project.tools(f"@tool\ndef use():\n    return {{'body': {{'access_token': {TOKEN!r}}}}}")
    agent = await project.open(chain(tool(name="login"), request("use", site.url, headers=BEARER)))
    run = await agent.invoke("start")
    assert site.received[0].headers["authorization"] == f"Bearer {TOKEN}"
    await assert_nothing_shows(project, run.id)


async def test_a_secret_in_parameters_reaches_the_tool_after_an_approval_and_a_crash(project, monkeypatch):
    monkeypatch.setenv("SHOP", TOKEN)
    keeping(project, "key: str", "return key")
    agent = await project.open(chain(tool(parameters={"key": "Key ${secret.SHOP}"}, approval=True)))
    run = await agent.invoke("start")
    agent = await project.crash()
    approvals = (await project.api("GET", "/approvals")).json()
    await agent.decide(approvals["items"][0]["id"], True)
    assert (await agent.result(run.id)).output == "Key [redacted]"
    assert (project.root / "got").read_text() == f"Key {TOKEN}"
    await assert_nothing_shows(project, run.id, approvals)


async def test_an_mcp_tool_gets_tokens_and_secrets(project, issuer, site, monkeypatch):
    monkeypatch.setenv("SHOP", "the shop's key")
    speak_by_hand(site, call=lambda params: {"content": [], "structuredContent": params["arguments"]})
    project.settings(f'mcpServers: {{shop: {{url: "{site.url}"}}}}')
    node = {"type": "mcpTool", "name": "use", "server": "shop", "toolName": "refund"}
    node["parameters"] = {"a": ACCESS, "b": "${secret.SHOP}"}
    run = await (await project.open(chain(login(issuer), node))).invoke("start")
    assert json.loads(site.received[-1].body)["params"]["arguments"] == {"a": TOKEN, "b": "the shop's key"}
    await assert_nothing_shows(project, run.id)


async def test_a_model_can_pass_a_token_on_as_a_credential_and_in_no_other_way(project, issuer, site, mock):
    project.settings('network: {allow: ["localhost"]}')
    keeping(project, "token: str", "return 1")
    bearer = {"Authorization": "Bearer {{input.token}}"}
    tools = [
        login(issuer),
        request("api", f"{site.url}/api", headers=bearer),
        request("mail", f"{site.url}/mail", body={"text": "{{input.token}}"}),
        request("form", f"{site.url}/form", body={"token": "{{input.token}}"}),
        request("fetch", "{{input.url}}", headers=bearer),
        tool(),
    ]
    elsewhere = site.url.replace("127.0.0.1", "localhost")

    def answer(asked):
        if len(mock.requests) == 1:
            return Call("login")
        token = STAND_IN.search(json.loads(asked.messages[2][1])["body"]["access_token"])[0]
        calls = [Call(name, {"token": token}) for name in ("api", "mail", "form", "use")]
        return (
            [*calls, Call("fetch", {"token": token, "url": elsewhere})]
            if len(mock.requests) == 2
            else "Done."
        )

    mock.answer = answer
    edges = [{"source": each["name"], "target": "agent", "type": "tool"} for each in tools]
    agent = await project.open(
        chain({"type": "aiAgent", "name": "agent", "prompt": "Go"}, *tools, edges=edges)
    )
    run = await agent.invoke("start")
    sent = {each.path: (each.headers.get("authorization"), each.body) for each in site.received}
    assert sent == {"/api": (f"Bearer {TOKEN}", b""), "/mail": (None, b'{"text":"[redacted]"}')}
    assert not (project.root / "got").exists()
    assert "sealed_token" not in str(mock.requests[-1].messages)
    await assert_nothing_shows(project, run.id, mock.requests[-1].messages)


async def test_a_model_can_page_with_a_cursor_from_a_header(project, site, mock):
    site.answer = lambda request: web.Response(headers={"X-Next-Page-Token": "page/2"})
    page = request("page", site.url, method="GET", query={"after": "{{input.after}}"})
    calls = iter([lambda _: "", lambda told: STAND_IN.search(told)[0]])
    mock.answer = lambda asked: (
        Call("page", {"after": after(asked.messages[-1][1])}) if (after := next(calls, None)) else "Done."
    )
    edges = [{"source": "page", "target": "agent", "type": "tool"}]
    await (
        await project.open(chain({"type": "aiAgent", "name": "agent", "prompt": "Go"}, page, edges=edges))
    ).invoke("start")
    assert [each.query["after"] for each in site.received] == ["", "page/2"]


def respond(**settings):
    return {"type": "webhookResponse", "name": "answer", **settings}


async def test_a_caller_gets_the_tokens_that_the_reply_names_and_no_others(project, issuer):
    headers = {"Set-Cookie": "sid={{login.cookies.sid}}; HttpOnly"}
    answer = respond(body={"token": ACCESS, "headers": "{{login.headers}}"}, headers=headers)
    agent = await project.open(chain(login(issuer), answer, trigger="webhookTrigger"))
    for _ in range(2):  # The second comes from storage.
        reply = await project.http.post("/webhook/start", headers={"idempotency-key": "one"})
        assert (reply.json()["token"], reply.cookies["sid"]) == (TOKEN, COOKIE)
        assert reply.json()["headers"]["x-subject-token"] == "[redacted]"
    [run] = (await project.api("GET", "/runs")).json()["items"]
    await assert_nothing_shows(project, run["id"])
    project.write("tests/saved.yaml", saved := await scenario_of(agent, run["id"]))
    assert "sealed_" not in saved
    assert [await each.failure() for each in scenarios(project.root)] == [None]


@pytest.mark.parametrize(
    ("body", "is_given"),
    [
        ("{{login.body}}", True),
        ("{{pick}}", True),
        ("{{login}}", False),
        ("{{nodes.use.body}}", False),
        ("It said {{login.body}}", False),
    ],
)
async def test_a_caller_gets_a_logins_body_but_no_whole_reply_and_no_echo(
    project, issuer, site, body, is_given
):
    echo(site)
    pick, use = (
        script("pick", "return {token: msg.body.access_token}"),
        request("use", site.url, headers=BEARER),
    )
    await project.open(chain(login(issuer), pick, use, respond(body=body), trigger="webhookTrigger"))
    text = (await project.http.post("/webhook/start")).text
    assert (TOKEN in text, "[redacted]" in text, "sealed_" in text) == (is_given, not is_given, False)


async def test_neither_the_api_nor_the_log_shows_a_stand_in(project, issuer, mock, caplog):
    caplog.set_level("INFO", "headrace")
    keep = {"type": "set", "name": "keep", "memory": {"token": ACCESS}}
    shown = {"type": "debug", "name": "show"}, script("say", "console.log(msg); return msg")
    agent = {"type": "aiAgent", "name": "agent", "prompt": "Go"}
    history = {"type": "simpleMemory", "name": "history", "sessionId": ACCESS}
    raw, approval = (
        request("raw", f"{issuer.url}/token", responseType="bytes"),
        {"type": "approval", "name": "ok"},
    )
    edges = [{"source": "history", "target": "agent", "type": "memory"}]
    await project.open(chain(login(issuer), keep, *shown, agent, raw, approval, history, edges=edges))
    headers = {"authorization": f"Bearer {project.agent.asgi.token}", "accept": "text/event-stream"}
    events = await project.http.post(
        "/api/runs", json={"trigger": "start", "sessionId": "s"}, headers=headers
    )
    [run] = (await project.api("GET", "/runs")).json()["items"]
    [kept] = (await project.api("GET", "/sessions", kind="history")).json()["items"]
    paths = [
        f"/runs/{run['id']}",
        "/approvals",
        "/sessions/s",
        f"/sessions/{kept['id']}",
        "/customers/s/export",
    ]
    views = [(await project.api("GET", path)).raise_for_status() for path in paths]
    assert "[redacted]" in caplog.text
    assert [each for each in (caplog, events, *views) if "sealed_" in each.text] == []
    assert b"sealed_" not in base64.b64decode(views[0].json()["effects"][-1]["result"]["body"])


async def test_only_real_stand_ins_are_taken_out_of_a_callers_text(project):
    agent = await project.open(chain(respond(body="{{input.body}}"), trigger="webhookTrigger"))
    copy = agent.engine.secrets.sealer.seal("copy", TOKEN)
    reply = await project.http.post("/webhook/start", json=["sealed_secret_controller", copy])
    assert reply.json() == ["sealed_secret_controller", "[redacted]"]


async def test_a_stand_in_from_the_database_opens_for_nobody(project, issuer, site, mock):
    agent = await project.open(chain(login(issuer)))
    stand_in = (await agent.invoke("start")).output["body"]["access_token"]
    mock.script(stand_in)
    site.answer = lambda request: web.Response(text=stand_in)
    nodes = request("read", site.url), {"type": "chatModel", "name": "chat", "prompt": "Go"}
    answer = respond(body=["{{start.body.text}}", "{{read.body}}", "{{chat.response}}"])
    await project.open(chain(*nodes, answer, trigger="webhookTrigger"))
    assert (await project.http.post("/webhook/start", json={"text": stand_in})).json() == ["[redacted]"] * 3


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (respond(contentType="${env.PLAIN}"), "this is not a template"),
        ({"type": "say", "name": "it", "text": "{{input.a ?? '${secret.KEY}'}}"}, "inside an expression"),
        ({"type": "say", "name": "it", "text": "${env.PLAIN}"}, "is used as a credential"),
        ({"type": "say", "name": "it", "text": "{{ '${secret.KEY}' }}"}, None),
        (script("it", "const secret = {a: 1}; return {a: `${secret.a}`}"), None),
    ],
)
def test_a_reference_that_cannot_be_honoured_is_a_check_error(project, monkeypatch, node, message):
    monkeypatch.setenv("PLAIN", "a key with a plain name")
    project.flow(
        chain(request("use", "https://shop.example", headers={"Authorization": "${env.PLAIN}"}), node)
    )
    errors = [each.message for each in errors_in(Project(project.root).check()[1])]
    assert [message in each for each in errors] == [True] * bool(message)


async def test_a_token_is_published(project, issuer, mosquitto):
    project.settings(mosquitto.settings)
    seen = await mosquitto.client("#")
    out = {"type": "mqttOut", "name": "out", "topic": "device/1", "payload": {"token": ACCESS}}
    run = await (await project.open(chain(login(issuer), out))).invoke("start")
    [message] = await until(lambda: seen.messages)
    assert json.loads(message.payload) == {"token": TOKEN}
    await assert_nothing_shows(project, run.id)
