"""Format 2 did not know customers. Its data, from SQLite or a cluster, opens with each customer's own part theirs.

The files hold these messages to FLOW, each in the session and history "chat-1" unless it says otherwise:
ann's "zebra", and "refund A1" with the idempotency key "k"; bob's "otter" in "chat-2"; and ann's "refund BIG",
which waits for approval. They also hold one run of `tick`, which failed with an unknown outcome.
"""

import gzip
import json
from pathlib import Path

import pytest

from tests.promises.shop import SIGNING_KEY, bearer, insisting, postgres, runs, settled, stored_bytes

DATA = Path(__file__).parents[1] / "data"
TOOLS = """
    from headrace import HeadraceError

    paid = []

    @tool(once_key="{{order}}", approval={"when": "order == 'BIG'"})
    def refund(order: str, reason: str = ""):
        paid.append(order)
        return f"receipt of {order}"

    @tool
    def lose():
        paid.append("lost")
        raise HeadraceError("lost", "No answer came.", cut_off=True)
"""
FLOW = """
    nodes:
      - {type: webhookTrigger, name: chat, authentication: {type: jwt, secret: "${env.JWT_KEY}"}}
      - {type: aiAgent, name: agent, prompt: "{{chat.body.message}}", tools: [refund]}
      - {type: simpleMemory, name: history, sessionId: "{{chat.body.sessionId}}"}
      - {type: scheduleTrigger, name: tick, once: "2000-01-01T00:00:00Z"}
      - {type: tool, name: lose, toolName: lose}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: tick, target: lose}
"""


async def say(project, customer, message, session="chat-1", **headers):
    body = {"message": message, "sessionId": session}
    return (await project.http.post("/webhook/chat", json=body, headers=bearer(customer) | headers)).json()


@pytest.fixture
async def upgraded(project, mock, monkeypatch):
    monkeypatch.setenv("JWT_KEY", SIGNING_KEY)
    mock.answer = insisting
    project.settings("retention: forever")
    project.tools(TOOLS)
    if cluster := getattr(project, "cluster", None):
        script = project.root / "dump.sql"
        script.write_bytes(gzip.decompress((DATA / "customers-2.sql.gz").read_bytes()))
        await postgres("psql", "--quiet", "--set=ON_ERROR_STOP=1", "--file", script, cluster["database"])
    else:
        (project.root / ".headrace").mkdir()
        content = gzip.decompress((DATA / "customers-2.db.gz").read_bytes())
        (project.root / ".headrace/headrace.db").write_bytes(content)
    await project.open(FLOW)
    return project


def paid(project):
    return project.agent.engine.toolbox.get("refund").function.__globals__["paid"]


async def test_conversations_keys_and_approvals_go_on_for_their_own_customer(upgraded, mock):
    await say(upgraded, "bob", "Hello")
    assert "zebra" not in json.dumps(mock.requests[-1].body)
    assert "receipt" not in (await say(upgraded, "bob", "refund A1"))["response"]

    asked = len(mock.requests)
    replayed = await say(upgraded, "ann", "refund A1", **{"idempotency-key": "k"})
    assert (replayed["response"], len(mock.requests)) == ("Noted: receipt of A1", asked)
    assert (await say(upgraded, "ann", "refund A1"))["status"] == "queued"
    [approval] = (await upgraded.api("GET", "/approvals")).json()["items"]
    assert approval["customer"] == "ann"
    await upgraded.agent.decide(approval["id"], True)
    await upgraded.agent.result(approval["runId"])
    assert (await say(upgraded, "ann", "refund A1"))["response"] == "Noted: receipt of A1"
    assert (mock.requests[-1].messages[0], paid(upgraded)) == (("user", "zebra"), ["BIG"])


async def test_a_customer_from_before_can_be_erased(upgraded):
    assert [each["id"] for each in (await upgraded.api("GET", "/customers")).json()["items"]] == [
        "ann",
        "bob",
    ]
    assert (await upgraded.api("DELETE", "/customers/ann")).json()["runs"] == 3
    stored = await stored_bytes(upgraded)
    assert [word in stored for word in (b"zebra", b"receipt of A1", b"otter")] == [False, False, True]


async def test_retrying_an_old_unknown_outcome_asks_first(upgraded):
    [failed] = await runs(upgraded, status="failed")
    await upgraded.agent.retry(failed["id"])
    await settled(upgraded)
    assert ([run["id"] for run in await runs(upgraded, status="uncertain")], paid(upgraded)) == (
        [failed["id"]],
        [],
    )
