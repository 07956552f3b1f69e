"""Who counts as public, and what such a caller is kept from."""

import asyncio
import gzip
import re
from contextlib import suppress
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.config.server import PublicCallerSettings
from headrace.server import rate_limits
from headrace.server.proxies import Proxies
from headrace.web.addresses import is_straight_from_loopback

FLOW = """
    nodes:
      - {type: webhookTrigger, name: open}
      - {type: webhookTrigger, name: keyed, authentication: {type: header, secret: "${env.HOOK}"}}
"""
PROXIED = {"x-forwarded-for": "203.0.113.7"}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("HOOK", "the key of the hook")


async def call(project, address, hook="open", **more):
    headers = {"x-api-key": "the key of the hook"} | ({"x-forwarded-for": address} if address else {})
    return await project.http.post(f"/webhook/{hook}", headers=headers | more.pop("headers", {}), **more)


@pytest.mark.parametrize(
    ("peer", "headers", "is_http_1_0", "is_local"),
    [
        ("127.0.0.1", {"host": "localhost:3010"}, False, True),
        ("::ffff:127.0.0.1", {"host": "[::1]:3010"}, False, True),
        ("127.0.0.1", {"host": "127.0.0.1", "connection": "Keep-Alive"}, True, True),
        ("127.0.0.1", {"host": "127.0.0.1", "connection": "close"}, True, False),
        ("127.0.0.1", {"host": "shop.example"}, False, False),
        ("127.0.0.1", {"x-forwarded-for": "127.0.0.1"}, False, False),
        ("127.0.0.1", {"forwarded": "for=unknown"}, False, False),
        ("192.0.2.1", {"host": "localhost"}, False, False),
        (None, {}, False, False),
    ],
)
def test_only_a_caller_on_this_machine_is_local(peer, headers, is_http_1_0, is_local):
    assert is_straight_from_loopback(peer, headers, is_http_1_0) is is_local


@pytest.mark.parametrize(
    ("peer", "forwarded_for", "client"),
    [
        ("192.0.2.1", "203.0.113.7", "192.0.2.1"),
        ("127.0.0.1", "made up, 198.51.100.1, 203.0.113.7", "203.0.113.7"),
        ("10.0.0.2", "198.51.100.1, 203.0.113.7:4711, 10.0.0.1", "203.0.113.7"),
        ("::1", "[2001:DB8::1]:443", "2001:db8::1"),
        ("::ffff:192.0.2.1", "", "192.0.2.1"),
        ("10.0.0.2", "10.0.0.9", "10.0.0.9"),
        (None, "203.0.113.7", "203.0.113.7"),
        ("127.0.0.1", "", None),
        ("127.0.0.1", "unknown", None),
    ],
)
def test_x_forwarded_for_is_believed_only_as_far_as_the_proxies_are_trusted(peer, forwarded_for, client):
    assert Proxies(["10.0.0.0/8"]).client(peer, forwarded_for) == client


async def test_a_public_caller_is_held_to_a_rate_and_others_are_not(project):
    project.settings("server: {publicCallers: {requestsPerMinute: 2}}")
    await project.open(FLOW)
    answers = [await call(project, f"2001:db8::{number}") for number in range(4)]
    assert [answer.status_code for answer in answers] == [200, 200, 429, 429]
    assert 1 < int(answers[2].headers["retry-after"]) <= 30
    assert "server.publicCallers.requestsPerMinute" in answers[2].json()["error"]
    assert len((await project.api("GET", "/runs")).json()["items"]) == 2
    others = [("2001:db8:0:1::1", "open"), *[("2001:db8::1", "keyed"), (None, "open")] * 3]
    assert {(await call(project, *other)).status_code for other in others} == {200}


async def test_a_caller_beyond_loopback_cannot_pose_as_many(project):
    project.settings("server: {publicCallers: {requestsPerMinute: 1}}")
    agent = await project.open(FLOW)
    transport = httpx2.ASGITransport(agent.asgi, client=("192.0.2.1", 1))
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as project.http:
        first, second = await call(project, "203.0.113.1"), await call(project, "203.0.113.2")
        assert (await project.http.get("/metrics")).status_code == 401
    assert (first.status_code, second.status_code) == (200, 429)
    assert "If 192.0.2.1 is a proxy, list it in server.trustedProxies" in second.json()["error"]


def test_rates_refill_have_a_total_and_take_bounded_memory(monkeypatch):
    monkeypatch.setattr(rate_limits, "MOST_ADDRESSES", 10)
    settings, now = PublicCallerSettings(requestsPerMinute=6, totalRequestsPerMinute=60), 0
    ceilings = rate_limits.PublicRateLimits(settings, lambda: now)

    def admitted(addresses):
        count = 0
        for address in addresses:
            with suppress(HeadraceError):
                ceilings.count(SimpleNamespace(client=address, headers={}))
                count += 1
        return count

    assert admitted(["192.0.2.1"] * 100) == 6
    now = 10
    assert admitted(["192.0.2.1"] * 100) == 1
    assert admitted(f"203.0.113.{number}" for number in range(100)) == 59
    assert len(ceilings._by_address) == 10
    now = 1000
    assert admitted([None] * 100) == 60


async def test_a_public_callers_body_has_a_lower_limit(project):
    project.settings("server: {publicCallers: {maxBodyMiB: 1}}")
    await project.open(FLOW)
    body = b"x" * (limits.MIB + 1)
    for sent in (
        {"content": body},
        {"content": gzip.compress(body), "headers": {"content-encoding": "gzip"}},
    ):
        refused = await call(project, "203.0.113.7", **sent)
        assert (refused.status_code, "server.publicCallers.maxBodyMiB" in refused.text) == (413, True)
    allowed = [("203.0.113.7", "open", body[1:]), ("203.0.113.7", "keyed", body), (None, "open", body)]
    assert {(await call(project, who, hook, content=sent)).status_code for who, hook, sent in allowed} == {
        200
    }


@pytest.mark.parametrize(
    ("setting", "told"), [("publicUrl: shop.example", "https://"), ("trustedProxies: [nginx]", "10.0.0.0/8")]
)
def test_a_wrong_server_setting_is_named(project, setting, told):
    project.settings(f"server: {{{setting}}}")
    [problem] = project.problems()
    assert told in problem


async def test_the_cause_of_an_outage_is_for_operators(project):
    agent = await project.open(FLOW)
    agent.engine.journal.failure = 'PostgreSQL: no user "headrace" at db.internal.'
    public = [await call(project, "203.0.113.7"), await project.http.get("/healthz", headers=PROXIED)]
    local = await project.http.get("/healthz")
    agent.engine.journal.failure = None
    assert [(each.status_code, "db.internal" in each.text) for each in public] == [(503, False)] * 2
    assert "db.internal" in local.text


async def test_a_scoped_token_opens_only_its_own_path(project):
    agent = await project.open(FLOW)
    tokens = (await project.api("GET", "/scoped-tokens")).json() | {"admin": agent.asgi.token, "none": "x"}
    opened = {}
    for name, token in tokens.items():
        headers = PROXIED | {"authorization": f"Bearer {token}"}
        paths = ("/metrics", "/api/mcp", "/api/runs", "/api/scoped-tokens", "/api/mcp/%2E%2E/runs")
        opened[name] = [
            path for path in paths if (await project.http.get(path, headers=headers)).status_code != 401
        ]
    assert opened == {"mcp": ["/api/mcp"], "metrics": ["/metrics"], "admin": list(paths), "none": []}
    assert (await project.http.get("/metrics")).status_code == 200


@pytest.mark.slow
async def test_the_printed_mcp_token_calls_flows(project):
    project.settings("mcp: {flows: [main]}")
    project.flow(
        """
        nodes: [{type: trigger, name: go}, {type: say, name: hi, text: Hi}]
        edges: [{source: go, target: hi}]
    """
    )
    server = await project.serve()
    url, token = re.search(r"MCP +(\S+) with the token (\S+)", server.log.read_text()).groups()
    server.http.headers["authorization"] = f"Bearer {token}"
    async with Client(streamable_http_client(url, http_client=server.http)) as client:
        assert (await client.call_tool("main", {})).content[0].text == "Hi"
    assert (await server.http.get("/api/runs")).status_code == 401


async def test_a_slow_mcp_answer_in_json_starts_before_a_proxy_gives_up(project, mock, monkeypatch):
    monkeypatch.setattr(limits, "REPLY_SECONDS", 0.01)
    released = asyncio.Event()

    async def answer(request):
        return await released.wait() and "late"

    mock.answer = answer
    project.settings("mcp: {flows: [main]}")
    agent = await project.open("""
        nodes: [{type: trigger, name: go}, {type: chatModel, name: model, prompt: Hi}]
        edges: [{source: go, target: model}]
    """)
    headers = {"authorization": f"Bearer {agent.asgi.token}", "accept": "application/json, text/event-stream"}
    asked = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "main"}}
    async with project.http.stream("POST", "/api/mcp", json=asked, headers=headers) as response:
        released.set()
        await response.aread()
    assert response.json()["result"]["content"][0]["text"] == "late"
