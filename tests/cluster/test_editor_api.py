"""The routes that the editor uses, on a server that runs no flows itself."""

import json

import pytest

from tests.cluster.test_sharing import CHAT, COUNTER, saying
from tests.engine.test_operators import GATED
from tests.processes import until


@pytest.fixture
async def call(project):
    project.configure(serversWork=False)
    project.flow(CHAT)
    project.flow(GATED.replace("EXPIRES", "1h"), "gated")
    await project.open()
    await project.join(serversWork=True)

    async def call(method, path, body=None, **query):
        reply = await project.api(method, path, body, **query)
        assert reply.is_success, reply.text
        return reply.json()

    return call


async def test_runs_sessions_and_usage_show_what_a_worker_did(call, mock):
    mock.script("hello")
    run = await call("POST", "/runs", {"trigger": "in", "input": {"user": "é/1", "text": "hi"}})
    [listed] = (await call("GET", "/runs", flow="main", status="completed"))["items"]
    shown = await call("GET", f"/runs/{listed['id']}")
    assert (run["response"], shown["response"]) == ("hello", "hello")
    [effect] = shown["effects"]
    assert "hi" in json.dumps(await call("GET", f"/runs/{listed['id']}/prompt", effect=effect["key"]))
    assert "hello" in (await call("GET", f"/runs/{listed['id']}/scenario"))["yaml"]
    assert (await call("GET", f"/versions/{shown['version']}/flows/main"))["nodes"]

    [usage] = (await call("GET", "/usage"))["items"]
    periods = (await call("GET", "/overview"))["items"]
    assert (usage["runs"], sum(period["tokens"] for period in periods)) == (1, usage["tokens"])

    assert [each["id"] for each in (await call("GET", "/sessions", kind="history"))["items"]] == ["é/1"]
    assert len((await call("GET", "/sessions/é/1"))["items"][0]["messages"]) == 2
    await call("DELETE", "/sessions/é/1")
    assert (await call("GET", "/sessions"))["items"] == []


async def test_a_stored_conversation_is_evaluated_apart_from_the_cluster(call, project, mock):
    mock.answer = lambda request: f"{len(request.messages)} messages"
    for text in ("hi", "again"):
        await call("POST", "/runs", {"trigger": "in", "input": {"user": "a", "text": text}})
    project.write(
        "evals/a.yaml", "{trigger: in, cases: [{conversations: {}, expect: {contains: 3 messages}}]}"
    )
    [variant] = (await call("POST", "/evals/a/run", {"versions": ["deployed"]}))["variants"]
    assert (variant["passRate"], len(variant["cases"])) == (1, 1)
    assert len((await call("GET", "/runs"))["items"]) == 2


async def test_runs_that_wait_are_cancelled_and_approved(call):
    new = {"trigger": "start", "input": 7, "sessionId": "s"}
    first, second, third = [await call("POST", "/runs", new) for _ in range(3)]
    assert [run["status"] for run in (first, second, third)] == ["approval", "queued", "queued"]
    for run in (second, first):
        assert (await call("POST", f"/runs/{run['runId']}/cancel"))["status"] == "cancelled"

    async def pending():
        return (await call("GET", "/approvals"))["items"]

    [approval] = await until(pending)
    assert (await call("POST", f"/approvals/{approval['id']}", {"approved": True}))["status"] == "approved"
    assert (await call("GET", f"/runs/{third['runId']}", wait=True))["response"] == "sent"


async def test_a_draft_is_tried_released_and_deleted(call, project):
    await call("POST", "/flows", {"name": "counter", "text": COUNTER})
    tried = [await call("POST", "/flows/counter/runs", {"trigger": "count", "input": {}}) for _ in range(2)]
    assert [run["output"] for run in tried] == [{"n": 1}, {"n": 2}]

    [change] = (await call("GET", "/release", flow="counter"))["items"]
    deployed = await call("POST", "/release", {"flows": {"counter": change["revision"]}})
    assert (await call("GET", "/activity"))["version"] == deployed["version"]
    assert (await call("POST", "/runs", {"trigger": "count", "input": {}}))["output"] == {"n": 1}

    await call("PATCH", "/flows/counter", {"seen": COUNTER, "text": saying("new")})
    headers = {"authorization": f"Bearer {project.agent.asgi.token}", "accept": "text/event-stream"}
    streamed = await project.http.post("/api/flows/counter/runs", json={"trigger": "go"}, headers=headers)
    events = [json.loads(line[5:]) for line in streamed.text.splitlines() if line.startswith("data:")]
    assert [event["type"] for event in events] == ["accepted", "node", "node", "message", "done"]
    assert [each["isLive"] for each in (await call("GET", "/flows/counter/versions"))["items"]] == [True]

    await call("DELETE", "/flows/counter")
    assert (await call("GET", "/deploy"))["flows"] == ["gated", "main"]
