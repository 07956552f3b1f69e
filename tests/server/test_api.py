import asyncio
import json
import logging
import re
import sys
import time
from contextlib import asynccontextmanager

import httpx2
import pytest
from aiohttp import web
from fastapi import FastAPI

from headrace import Agent
from headrace.engine import ids
from tests.api_schema import checked, document
from tests.mock_models import Call, Fail

SAYING = """
    nodes: [{type: webhookTrigger, name: start}, {type: say, name: say, text: Hi}]
    edges: [{source: start, target: say}]
"""
CHECKS = "not_a_server_error,response_schema_conformance"
PUBLIC = {"", "assets", "results", "healthz"}


async def test_every_route_needs_the_token_except_the_public_ones(project):
    agent = await project.open(SAYING)
    described = (await project.api("GET", "/openapi.json")).json()["paths"]
    routes = [
        (method, re.sub(r"{.*?}", "1", path)) for path, methods in described.items() for method in methods
    ]
    routes += [("GET", f"/{first}") for first in agent.asgi.own_routes.keys() - PUBLIC]
    routes += [("GET", "/api/openapi.json"), ("POST", "/api/mcp"), ("GET", "/api/absent")]
    assert len(routes) > 25
    project.http.headers["x-forwarded-for"] = "203.0.113.7"
    for headers in ({}, {"authorization": "Bearer wrong"}, {"authorization": "Bearer"}):
        answers = {(await project.http.request(*route, headers=headers)).status_code for route in routes}
        assert answers == {401}


def test_every_json_reply_has_a_model():
    without = {
        path
        for path, operations in document()["paths"].items()
        for operation in operations.values()
        if "204" not in operation["responses"] and "content" not in operation["responses"]["200"]
    }
    # The MCP specification defines its own messages. Any other route must be annotated: -> Json[Model]
    assert without == {"/api/mcp", "/api/files/{id}", "/api/messages/{id}/files/{index}"}


@pytest.mark.parametrize("body", [{}, {"id": 1}, {"id": "main", "undeclared": 1}])
def test_a_reply_that_differs_from_its_model_fails_the_test(body):
    request = httpx2.Request("DELETE", "http://localhost/api/flows/main")
    with pytest.raises(AssertionError, match="delete_flow"):
        checked(httpx2.Response(200, json=body, request=request))


async def test_streamed_events_match_their_models(project, mock):
    project.tools("""
        @tool
        def look_up():
            return 1
    """)
    agent = await project.open("""
        nodes: [{type: trigger, name: start}, {type: aiAgent, name: agent, prompt: Hi, tools: [look_up]}]
        edges: [{source: start, target: agent}]
    """)
    headers = {"authorization": f"Bearer {agent.asgi.token}", "accept": "text/event-stream"}
    for path in ("/api/runs", "/api/flows/main/runs"):
        mock.script([Call("look_up", {})], "Done.")
        reply = checked(await project.http.post(path, json={"trigger": "start"}, headers=headers))
        types = set(re.findall(r"^event: (\w+)", reply.text, re.M))
        assert types >= {"accepted", "node", "tool", "token", "done"}


async def test_the_replies_that_only_the_editor_reads_match_their_models(project):
    """`project.api` checks each reply, which the browser's own requests do not go through."""
    agent = await project.open(SAYING)
    text = (await project.api("GET", "/flows/main")).json()["text"]
    await project.api("GET", "/activity", flow="main")
    run = await agent.invoke("start", customer="ann")
    conflict = await project.api("PATCH", "/flows/main", {"seen": "stale", "text": f"{text}# Mine\n"})
    assert (conflict.status_code, conflict.json()["flow"]["text"]) == (409, text)
    await project.api("PUT", "/keys/mock", {"value": "a-key-for-the-mock"})
    version = (await agent.trace(run.id))["version"]
    for method, path, query in (
        ("GET", "/flows", {}),
        ("GET", "/flows/main/versions", {}),
        ("GET", f"/versions/{version}/flows/main", {}),
        ("GET", "/activity", {"flow": "main"}),
        ("GET", "/customers/ann", {}),
        ("GET", "/providers/mock/models", {}),
        ("POST", "/keys/mock/validate", {}),
        ("DELETE", "/keys/mock", {}),
    ):
        assert (await project.api(method, path, **query)).status_code == 200, path


async def test_the_token_can_come_from_the_environment(project, monkeypatch):
    generated = (await project.open()).asgi.token
    monkeypatch.setenv("HEADRACE_TOKEN", "from-the-environment")
    await project.open()
    for token, status in (("from-the-environment", 200), (generated, 401)):
        assert (
            await project.http.get("/api/runs", headers={"authorization": f"Bearer {token}"})
        ).status_code == status


async def test_runs_are_listed_in_pages_and_by_filter(project):
    agent = await project.open(SAYING)
    made = [(await agent.invoke("start", session_id=f"s{n % 2}")).id for n in range(5)][::-1]
    first = (await project.api("GET", "/runs", limit=3)).json()
    rest = (await project.api("GET", "/runs", limit=3, cursor=first["next"])).json()
    assert ([run["id"] for run in first["items"] + rest["items"]], rest["next"]) == (made, None)
    for query, count in (
        ({"session": "s1", "flow": "main"}, 2),
        ({"status": "failed"}, 0),
        ({"flow": "x"}, 0),
    ):
        assert len((await project.api("GET", "/runs", **query)).json()["items"]) == count
    assert (await project.api("GET", "/runs", status="nonsense")).status_code == 422
    assert (await project.api("GET", "/runs/nonsense")).status_code == 404


async def test_a_cleared_session_starts_afresh(project):
    agent = await project.open(SAYING)
    for _ in range(2):
        await agent.invoke("start", {"message": "Hello"}, session_id="a/b")
        assert len((await project.api("GET", "/sessions/a/b")).json()["items"][0]["messages"]) == 2
        await project.api("DELETE", "/sessions/a/b")
    assert (await project.api("GET", "/sessions")).json()["items"] == []


async def test_sessions_that_changed_at_one_instant_are_all_listed(project):
    agent = await project.open(SAYING)
    for name in "abcde":
        await agent.invoke("start", session_id=name)
    await agent.database.transact([("UPDATE conversations SET updated = 1.5", ())])
    first = (await project.api("GET", "/sessions", limit=3)).json()
    rest = (await project.api("GET", "/sessions", cursor=first["next"])).json()
    assert [each["id"] for each in first["items"] + rest["items"]] == list("abcde")


async def test_usage_follows_every_change_to_old_runs(project):
    agent = await project.open(SAYING)
    await agent.invoke("start")
    hour = ids.first_at(3600)
    copies = f"""
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 999)
        INSERT INTO runs (id, flow, trigger, session, kept, status, version, updated, tokens, cost, state)
        SELECT id - i * {hour} + {hour // 2}, 'old', trigger, i, 0, IIF(i % 9, status, 'failed'),
            version, updated, i, 1, state
        FROM n, (SELECT * FROM runs)
    """
    for change in (
        copies,
        "UPDATE runs SET tokens = tokens + 5 WHERE status = 'failed'",
        "UPDATE runs SET status = 'running' WHERE status = 'failed' AND tokens % 2",
        "UPDATE runs SET status = 'completed', tokens = 0 WHERE status = 'running'",
        f"DELETE FROM runs WHERE id < {ids.first_at(time.time() - agent.engine.settings.retention)}",
    ):
        await agent.database.transact([(change, ())])
        for hours in (1, 100, 2000):
            [expected] = await agent.database.fetch(
                "SELECT flow, COUNT(*), SUM(tokens), SUM(cost), 0, 0, 0 FROM runs WHERE flow = 'old' AND id > ?",
                (ids.first_at(time.time() - hours * 3600),),
            )
            new, old = (await project.api("GET", "/usage", seconds=hours * 3600)).json()["items"]
            assert (new["runs"], tuple(old.values())) == (1, expected)
        periods = (await project.api("GET", "/overview", seconds=86400, count=50)).json()["items"]
        [(failed,)] = await agent.database.fetch("SELECT COUNT(*) FROM runs WHERE status = 'failed'")
        assert sum(each["failed"] for each in periods) == failed


async def test_the_agent_mounts_in_a_fastapi_app(project):
    project.flow(SAYING.replace("name: start}", "name: start, responseMode: immediate}"))

    @asynccontextmanager
    async def lifespan(app):
        async with Agent.open(project.root) as agent:
            app.mount("/agent", agent.asgi)
            yield agent

    app = FastAPI()
    client = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://test")
    async with lifespan(app) as agent, client:
        accepted = (await client.post("/agent/webhook/start")).json()
        assert (await client.get(accepted["resultUrl"])).json()["response"] == "Hi"
        listed = await client.get("/agent/api/runs", headers={"authorization": f"Bearer {agent.asgi.token}"})
        assert listed.json()["items"][0]["id"] == accepted["runId"]


async def test_a_planted_secret_is_in_no_table_log_trace_export_or_prompt(
    project, mock, site, monkeypatch, caplog
):
    caplog.set_level(logging.INFO, "headrace")
    planted = {"HOOK": "planted-hook-secret", "SHOP": "planted-shop/secret", "mock": "planted-model-key"}
    await project.open()
    for name, value in planted.items():
        await project.api("PUT", f"/keys/{name}", {"value": value})
    project.tools("""
        @tool
        def careless(ctx: Context, fail: bool):
            if fail:
                raise ValueError(ctx.secret("SHOP"))
            return ToolResult({ctx.secret("SHOP"): 1}, memory={"key": ctx.secret("SHOP")})
    """)
    site.answer = lambda request: web.json_response({"url": request.raw_path, "sent": dict(request.headers)})
    mock.script([Call("careless", {"fail": True}), Call("careless", {"fail": False})], "Done.")
    mock.script(Fail(401, f"Wrong key {planted['mock']}"))
    await project.open(
        """
        nodes:
          - {type: webhookTrigger, name: in, authentication: {type: bearer, secret: "${secret.HOOK}"}}
          - type: httpRequest
            name: call
            url: SITE
            query: {key: "${secret.SHOP}", text: "{{input.text}}"}
            headers: {X-Shop: "${secret.SHOP}"}
          - {type: debug, name: debug}
          - {type: aiAgent, name: agent, prompt: "{{in}} {{call}}", tools: [careless]}
          - {type: chatModel, name: last, prompt: Hi}
        edges:
          - {source: in, target: call}
          - {source: call, target: debug}
          - {source: debug, target: agent}
          - {source: agent, target: last}
        """.replace("SITE", site.url)
    )
    headers = {
        "authorization": f"Bearer {planted['HOOK']}",
        "cookie": "planted-cookie",
        "x-copy": planted["HOOK"],
    }
    reply = await project.http.post(
        "/webhook/in", json={"text": "${secret.HOOK}", "sessionId": "s"}, headers=headers
    )
    run = reply.json()["runId"]
    assert dict(site.received[0].query) == {"key": planted["SHOP"], "text": "${secret.HOOK}"}
    assert mock.requests[0].headers["authorization"] == f"Bearer {planted['mock']}"
    paths = (f"/runs/{run}", f"/runs/{run}/scenario", "/sessions/s", "/keys", "/deploy")
    shown = [await project.api("GET", path) for path in paths]
    assert [response.status_code for response in shown] == [200] * len(paths)
    places = {
        **{path: response.text for path, response in zip(paths, shown, strict=True)},
        **{file.name: file.read_bytes().decode("latin-1") for file in project.root.glob(".headrace/*.*")},
        "prompts": json.dumps([request.body for request in mock.requests]),
        "log": caplog.text + reply.text,
    }
    assert [name for name, text in places.items() if "planted-" in text] == []
    assert "[redacted]" in places["log"]


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_schemathesis_finds_no_server_error_and_no_undeclared_reply(project):
    project.flow(SAYING)
    server = await project.serve()
    await server.http.post("/webhook/start", json={"sessionId": "0"})
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/api/openapi.json"),
        *("--header", f"Authorization: Bearer {server.token}", "--checks", CHECKS),
        *(
            "--seed",
            "1",
            "--max-examples",
            "12",
            "--phases",
            "coverage,fuzzing",
            "--suppress-health-check",
            "all",
        ),
        # These would call a hosted provider, or install flows that connect elsewhere.
        *("--exclude-path-regex", "/validate$|/models$|/events$"),
        cwd=project.root.parent,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
    )
    report = (await process.communicate())[0].decode()
    assert (process.returncode, "Tested" in report) == (0, True), report + server.log.read_text()[-3000:]


async def test_a_function_is_listed_as_a_trigger_only_if_it_starts_runs(project):
    await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: function, name: plain, code: return msg}
          - {type: function, name: ticking, code: return msg, initialize: "setTimeout(() => node.send({}), 1e9)"}
        edges: [{source: start, target: plain}]
    """)
    listed = (await project.api("GET", "/deploy")).json()["triggers"]
    assert [each["id"] for each in listed] == ["main/start", "main/ticking"]
