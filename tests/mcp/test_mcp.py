import asyncio
import json
import os
import signal
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import httpx2
import pytest
from aiohttp import web
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from headrace.engine import ids
from headrace.server.http import serving
from headrace.testing import scenarios
from headrace.testing.shadow import shadow
from tests.mock_models import Call
from tests.ports import free_port
from tests.processes import until

SERVER = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
STDIO = {"command": SERVER[0], "args": SERVER[1:]}
EACH_TOOL = """
    nodes:
      - {type: trigger, name: start}
      - {type: mcpTool, name: refund, server: shop, toolName: refund}
      - {type: mcpTool, name: hang, server: shop, toolName: hang, timeout: 0.3}
      - {type: mcpTool, name: die, server: shop, toolName: die}
      - {type: mcpTool, name: picture, server: shop, toolName: picture}
      - {type: mcpTool, name: typo, server: shop, toolName: refnud}
      - {type: mcpTool, name: environment, server: shop, toolName: environment}
    edges:
""" + "".join(
    f"      - {{source: start, target: {name}, condition: input.tool === '{name}'}}\n"
    for name in ("refund", "hang", "die", "picture", "typo", "environment")
)


async def open_with(project, server, flow=EACH_TOOL):
    project.settings(f"mcpServers: {{shop: {json.dumps(server)}}}")
    return await project.open(flow)


def refund(agent, amount=5):
    return agent.invoke("start", {"tool": "refund", "order": "A", "amount": amount})


def calls(project):
    return (project.root / "calls.txt").read_text().splitlines()


async def test_a_flow_calls_a_server_process_and_hears_of_its_errors(project, monkeypatch):
    monkeypatch.setenv("SHOP", "a token for the shop")
    agent = await open_with(project, STDIO | {"env": {"SHOP_TOKEN": "${secret.SHOP}"}})
    assert (await refund(agent)).output["data"]["paid"] == 5
    assert "the amount is negative" in (await refund(agent, -1)).error["message"]
    assert (await refund(agent, "much")).error["code"] == "bad_arguments"
    assert 'Did you mean "refund"?' in (await agent.invoke("start", {"tool": "typo"})).error["message"]
    picture = (await agent.invoke("start", {"tool": "picture"})).output
    assert picture["files"] == [{"mediaType": "image/png", "data": b"\xff\x00"}]
    assert (await agent.invoke("start", {"tool": "environment"})).output["text"] == "[redacted] None"
    shadow(agent.engine)
    assert (await refund(agent)).output == {"shadow": True}
    assert calls(project) == ["refund A 5", "refund A -1"]


@pytest.mark.slow
async def test_a_call_to_a_server_that_hangs_or_dies_is_uncertain_and_the_next_gets_a_new_server(project):
    agent = await open_with(project, STDIO)
    assert (await agent.invoke("start", {"tool": "hang"})).status == "uncertain"
    assert (await agent.invoke("start", {"tool": "die"})).status == "uncertain"
    pid = (await refund(agent)).output["data"]["pid"]
    os.kill(pid, signal.SIGKILL)  # Between calls, so that nothing is in doubt.
    await asyncio.sleep(0.3)
    pid = (await refund(agent)).output["data"]["pid"]
    assert calls(project) == ["hang", "die", "refund A 5", "refund A 5"]
    await project.close()
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


@pytest.mark.slow
async def test_attached_tools_have_pinned_arguments_approvals_and_the_journal(project, mock):
    flow = """
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go}
          - {type: mcpTool, name: shop, server: shop, parameters: {order: "{{input}}"}, approval: {when: amount > 100}}
          - {type: mcpTool, name: other, server: shop, tools: [picture]}
        edges:
          - {source: start, target: agent}
          - {source: shop, target: agent, type: tool}
          - {source: other, target: agent, type: tool}
    """
    mock.script(
        [Call("refund", {"amount": 5, "order": "B"}), Call("refund", {"amount": 900}), Call("other_picture")]
    )
    run = await (await open_with(project, STDIO, flow)).invoke("start", "A")
    assert (run.status, calls(project)) == ("approval", ["refund A 5"])
    offered = mock.requests[0].tools
    assert set(offered) == {"refund", "environment", "hang", "die", "shop_picture", "other_picture"}
    assert list(offered["refund"]["properties"]) == ["amount"]
    agent = await project.crash()
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await agent.decide(approval["id"], True)
    assert (await agent.result(run.id)).status == "completed"
    assert calls(project) == ["refund A 5", "refund A 900"]
    assert "image/png, 2 bytes" in mock.requests[1].messages[-1][1]


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"command": "no such program"}, 'there is no program "no such program"'),
        ({"command": sys.executable, "args": ["-c", "exit('SHOP_URL is not set')"]}, "SHOP_URL is not set"),
        (
            {"command": sys.executable, "args": ["-c", "import sys; sys.stdin.read()"], "startTimeout": 0.3},
            "0.3 s",
        ),
        ({"command": "${env.NOT_SET}"}, "NOT_SET is not set"),
    ],
)
async def test_a_server_that_does_not_start_fails_the_run_with_the_cause(project, server, words):
    run = await refund(await open_with(project, server))
    assert (run.status, words in run.error["message"]) == ("failed", True), run.error


@pytest.mark.slow
async def test_over_http_a_server_that_dies_mid_call_is_told_from_one_that_is_down(project):
    port = free_port()
    agent = await open_with(project, {"url": f"http://127.0.0.1:{port}/mcp"})
    quiet = dict.fromkeys(("stdout", "stderr"), asyncio.subprocess.DEVNULL)
    process = await asyncio.create_subprocess_exec(*SERVER, str(port), cwd=project.root, **quiet)
    try:

        async def is_up():
            return (await refund(agent)).status == "completed"

        await until(is_up)
        assert (await agent.invoke("start", {"tool": "die"})).status == "uncertain"
        assert (await refund(agent)).error["code"] == "connection_failed"
        assert calls(project) == ["refund A 5", "die"]
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_over_http_a_redirect_to_another_host_is_not_followed(project, site, other_site, monkeypatch):
    monkeypatch.setenv("SHOP", "a-token-for-the-shop")
    site.answer = lambda request: web.Response(status=307, headers={"location": other_site.url})
    agent = await open_with(project, {"url": site.url, "headers": {"Authorization": "Bearer ${secret.SHOP}"}})
    assert "edirect" in (await refund(agent)).error["message"]
    assert (site.received[0].headers["authorization"], other_site.received) == (
        "Bearer a-token-for-the-shop",
        [],
    )
    site.answer = lambda request: web.Response(status=401)
    assert "HTTP 401" in (await refund(agent)).error["message"]


@pytest.mark.parametrize(
    ("node", "words"),
    [("server: shpo", 'Did you mean "shop"?'), ("server: shop, command: rm", '"command"')],
)
def test_a_flow_can_only_name_a_declared_server(project, node, words):
    project.settings("mcpServers: {shop: {command: shop}}")
    project.flow(f"nodes: [{{type: mcpTool, name: call, {node}}}]")
    assert words in "\n".join(project.problems())


@asynccontextmanager
async def client_of(server, mode):
    headers = {"authorization": f"Bearer {server.token}"}
    async with (
        httpx2.AsyncClient(headers=headers, trust_env=False, timeout=30) as http,
        Client(streamable_http_client(f"{server.url}/api/mcp", http_client=http), mode=mode) as client,
    ):
        yield client


async def test_the_official_client_calls_the_chosen_flows_behind_the_token(project):
    def flow(name, trigger, node, more=""):
        nodes = f"nodes: [{{type: {trigger}, name: {name}}}, {{name: next, {node}}}]"
        project.flow(f"{more}\n{nodes}\nedges: [{{source: {name}, target: next}}]", name)

    flow(
        "greet",
        "webhookTrigger",
        "type: webhookResponse, body: 'Hello {{input.who}}'",
        "description: Greets.",
    )
    flow("gated", "trigger", "type: approval")
    flow("broken", "trigger", "type: delay, duration: '{{input.wait ?? \"soon\"}}'")
    flow("private", "trigger", "type: junction")
    project.settings("mcp: {flows: [greet, gated, {flow: broken, name: wait}]}")
    server = await project.serve()
    assert (await server.http.post("/api/mcp", json={})).status_code == 401
    for mode in ("auto", "legacy"):
        async with client_of(server, mode) as client:
            greet, *others = (await client.list_tools()).tools
            assert (greet.description, greet.input_schema["required"]) == ("Greets.", ["who"])
            assert [tool.name for tool in others] == ["gated", "wait"]
            greeting = await client.call_tool("greet", {"who": 1234567890123456789})
            assert (greeting.content[0].text, greeting.is_error) == ("Hello 1234567890123456789", False)
            assert (await client.call_tool("greet", {})).is_error
            assert "soon" in (failure := await client.call_tool("wait", {})).content[0].text
            assert failure.is_error
            assert (await client.call_tool("gated", {})).structured_content["status"] == "approval"
            with pytest.raises(MCPError, match='no tool "private"'):
                await client.call_tool("private", {})


async def test_a_scenario_starts_no_server(project):
    project.settings("mcpServers: {shop: {command: no such program}}")
    project.flow("""
        nodes:
          - {type: trigger, name: start}
          - {type: mcpTool, name: look, server: shop, toolName: find}
          - {type: aiAgent, name: agent, prompt: "{{look.text}}"}
          - {type: mcpTool, name: shop, server: shop}
        edges:
          - {source: start, target: look}
          - {source: look, target: agent}
          - {source: shop, target: agent, type: tool}
    """)
    project.write(
        "tests/refund.yaml",
        """
        stubs: {find: {result: {text: A}}, shop.tools: {result: [refund]}, refund: {result: paid}}
        steps:
          - send: {id: 1}
            model: [{call: refund, arguments: {amount: 5}}, Done.]
            expect:
              response: Done.
              calls: [{call: find, arguments: {id: 1}}, {call: shop.tools}, {call: refund, arguments: {amount: 5}}]
        """,
    )
    assert [await scenario.failure() for scenario in scenarios(project.root)] == [None]


def speak_by_hand(site, **answers):
    """A server of the 2025 protocol. `call` and `list` take a request's params, and give a result or a response."""
    hello = {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}},
        "serverInfo": {"name": "", "version": ""},
    }
    answers = {"initialize": lambda _: hello, "list": lambda _: listing("refund")} | answers

    async def answer(request):
        message = json.loads(site.received[-1].body or "{}")
        method = message.get("method", "").removeprefix("tools/")
        if "id" not in message or method not in answers:
            return web.Response(status=405 if "id" in message or not message else 202)
        result = answers[method](message.get("params") or {})
        result = await result if asyncio.iscoroutine(result) else result
        if isinstance(result, web.Response):
            return result
        return web.json_response({"jsonrpc": "2.0", "id": message["id"], "result": result})

    site.answer = answer


def listing(*names, **more):
    return {"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in names], **more}


def times_called(site):
    return sum(b"tools/call" in each.body for each in site.received)


RETRYING = EACH_TOOL.replace("toolName: refund", "toolName: refund, retry: {attempts: 2, backoff: 0.01}")


@pytest.mark.parametrize(
    "answer",
    [
        {"status": 202},
        {"status": 504},
        {"text": '{"jsonrpc": "2.0", "resu', "content_type": "application/json"},
        {"text": "<p>Done", "content_type": "text/html"},
    ],
)
async def test_a_call_whose_answer_cannot_be_read_is_not_sent_again(project, site, answer):
    speak_by_hand(site, call=lambda _: web.Response(**answer))
    run = await refund(await open_with(project, {"url": site.url}, RETRYING))
    assert (run.status, times_called(site)) == ("uncertain", 1)


async def test_a_server_that_goes_down_while_its_answer_is_being_resumed_leaves_the_call_uncertain(
    project, site
):
    async def call(_):
        await next(iter(site._runner.sites)).stop()
        response = web.Response(text="id: 1\nretry: 1\ndata:\n\n", content_type="text/event-stream")
        response.force_close()
        return response

    speak_by_hand(site, call=call)
    assert (await refund(await open_with(project, {"url": site.url}))).status == "uncertain"


async def test_all_pages_of_tools_are_listed_and_again_once_the_server_says_that_they_changed(project, site):
    pages = {None: listing("other", nextCursor=""), "": listing("refund", nextCursor="")}

    def call(_):
        pages[""] = listing("picture")
        changed = {"method": "notifications/tools/list_changed"}
        answer = {"id": json.loads(site.received[-1].body)["id"], "result": {"content": []}}
        events = (f"data: {json.dumps({'jsonrpc': '2.0', **each})}\n\n" for each in (changed, answer))
        return web.Response(text="".join(events), content_type="text/event-stream")

    speak_by_hand(site, list=lambda params: pages[params.get("cursor")], call=call)
    agent = await open_with(project, {"url": site.url})
    assert (await refund(agent)).status == "completed"
    assert (await agent.invoke("start", {"tool": "picture"})).status == "completed"


async def test_a_called_webhook_flow_hands_its_body_to_the_tool(project, site):
    speak_by_hand(site, call=lambda params: {"content": [], "structuredContent": params["arguments"]})
    project.flow(
        """
        nodes: [{type: webhookTrigger, name: hook}, {type: mcpTool, name: pay, server: shop, toolName: refund}]
        edges: [{source: hook, target: pay}]
        """,
        "refunds",
    )
    caller = """
        nodes: [{type: trigger, name: start}, {type: runFlow, name: call, flow: refunds}]
        edges: [{source: start, target: call}]
    """
    run = await (await open_with(project, {"url": site.url}, caller)).invoke("start", {"order": "A"})
    assert run.output["data"] == {"order": "A"}


async def test_a_model_is_told_of_an_empty_result_as_it_is(project, mock, site):
    speak_by_hand(site, call=lambda _: {"content": [], "structuredContent": {}})
    flow = """
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go}
          - {type: mcpTool, name: shop, server: shop}
        edges: [{source: start, target: agent}, {source: shop, target: agent, type: tool}]
    """
    mock.script(Call("refund"))
    await (await open_with(project, {"url": site.url}, flow)).invoke("start")
    assert mock.requests[1].messages[-1][1] == "{}"


async def test_a_served_flow_answers_at_its_response_and_its_structure_says_all_that_its_text_does(project):
    project.settings("mcp: {flows: [main]}")
    agent = await project.open("""
        nodes:
          - {type: webhookTrigger, name: hook}
          - {type: webhookResponse, name: reply, body: {half: "{{input.order.total / 2}}"}}
          - {type: delay, name: later, duration: 1h}
        edges: [{source: hook, target: reply}, {source: reply, target: later}]
    """)
    project.http.headers["authorization"] = f"Bearer {agent.asgi.token}"
    async with Client(streamable_http_client("http://localhost/api/mcp", http_client=project.http)) as client:
        result = await asyncio.wait_for(client.call_tool("main", {"order": {"total": 8}}), 10)
        assert (result.is_error, result.structured_content["output"]) == (False, {"half": 4})
        assert [json.loads(each.text) for each in result.content] == [{"half": 4}, result.structured_content]
        failure = await client.call_tool("main", {"order": None})
        assert failure.is_error
        assert failure.structured_content["note"] == failure.content[0].text


async def test_a_server_that_no_longer_starts_fails_an_approved_call_and_leaves_no_doubt(project, site):
    speak_by_hand(site)
    flow = EACH_TOOL.replace("toolName: refund", "toolName: refund, approval: true, timeout: 0.2")
    run = await refund(await open_with(project, {"url": site.url, "startTimeout": 1}, flow))
    speak_by_hand(site, initialize=lambda _: asyncio.sleep(60))
    agent = await project.crash()
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await agent.decide(approval["id"], True)
    run = await agent.result(run.id)
    assert (run.status, run.error["code"]) == ("failed", "connection_failed")


@pytest.mark.parametrize(
    ("mode", "meta", "ending", "status"),
    [
        ("auto", None, "hangs up", "cancelled"),
        ("auto", {"headrace/idempotencyKey": "a"}, "hangs up", "completed"),
        ("legacy", None, "hangs up", "completed"),
        ("auto", None, "is cut off", "completed"),
    ],
)
async def test_only_a_client_that_means_to_cancel_stops_a_served_run_and_its_action_finishes(
    project, site, monkeypatch, mode, meta, ending, status
):
    monkeypatch.setattr(serving, "DRAIN_SECONDS", 0)
    may_answer = asyncio.Event()

    async def slowly(_):
        await may_answer.wait()
        return web.Response()

    site.answer = slowly
    project.settings("mcp: {flows: [main]}")
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}/pay"}}
          - {{type: httpRequest, name: ship, method: POST, url: "{site.url}/ship"}}
        edges: [{{source: start, target: pay}}, {{source: pay, target: ship}}]
    """)

    async def call(url):
        async with (
            httpx2.AsyncClient(
                headers={"authorization": f"Bearer {agent.asgi.token}"}, trust_env=False
            ) as http,
            Client(streamable_http_client(f"{url}/api/mcp", http_client=http), mode=mode) as client,
        ):
            await client.call_tool("main", {}, meta=meta)

    async with serving.answering(agent, listener := serving.listen("127.0.0.1", 0)):
        calling = asyncio.create_task(call(serving.url_of(listener)))
        await until(lambda: site.received)
        [run] = agent.engine.dispatcher.live.values()
        if ending == "hangs up":
            calling.cancel()
            await asyncio.wait([calling])
            await (until(lambda: run.is_cancelled) if status == "cancelled" else asyncio.sleep(0.2))
    await asyncio.gather(calling, return_exceptions=True)
    may_answer.set()
    assert (await agent.result(ids.show(run.id))).status == status
    assert [each.path for each in site.received] == ["/pay"] + ["/ship"] * (status == "completed")
    assert (await agent.trace(ids.show(run.id)))["effects"][0]["status"] == "done"
