"""What senders and strangers can make a webhook do."""

import pytest

from headrace.engine import budget
from headrace.flow.schema import Budget
from tests.mock_models import Call
from tests.promises.shop import CHAT, say

PROXIED = {"x-forwarded-for": "203.0.113.7"}


def forwarding(site, settings=""):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: in, {settings}}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{in.body}}}}"}}
          - {{type: webhookResponse, name: reply, body: "{{{{in.body}}}}"}}
        edges: [{{source: in, target: post}}, {{source: post, target: reply}}]
    """


@pytest.mark.parametrize(
    ("settings", "event"),
    [
        ("", lambda id: ({"x-github-delivery": id}, {})),
        ("", lambda id: ({"x-shopify-event-id": "1", "x-shopify-topic": id}, {})),
        ("", lambda id: ({"x-shopify-webhook-id": id}, {})),
        ("", lambda id: ({"webhook-id": id}, {})),
        ("", lambda id: ({"i-twilio-idempotency-token": id}, {})),
        ("", lambda id: ({}, {"update_id": id, "message": {}})),
        ("", lambda id: ({}, {"type": "event_callback", "event_id": id})),
        ("", lambda id: ({}, {"object": "event", "id": id})),
        ("", lambda id: ({}, {"object": "v2.core.event", "id": id})),
        ('deduplicate: "{{input.number}}"', lambda id: ({}, {"number": id})),
    ],
)
async def test_an_event_that_is_delivered_again_acts_once(project, site, settings, event):
    await project.open(forwarding(site, settings))
    for id in "1121":
        headers, body = event(id)
        assert (await project.http.post("/webhook/in", json=body, headers=headers)).json() == body
    assert len(site.received) == 2


async def test_a_changed_redelivery_is_acknowledged_and_shown_nothing(project, site):
    await project.open(forwarding(site))
    for private in ("zebra", "otter"):
        reply = await project.http.post(
            "/webhook/in", json={"object": "event", "id": "evt_1", "note": private}
        )
    assert (reply.status_code, "zebra" in reply.text, len(site.received)) == (200, False, 1)


async def test_deduplication_can_be_turned_off(project, site):
    await project.open(forwarding(site, "deduplicate: false"))
    for _ in range(2):
        await project.http.post("/webhook/in", json={}, headers={"x-github-delivery": "1"})
    assert len(site.received) == 2


async def test_anonymous_callers_have_a_ceiling_on_model_calls(project, mock, monkeypatch):
    ceilings = [Budget(modelCalls=2, each="customer"), Budget(modelCalls=3)]
    monkeypatch.setattr(budget, "_FOR_PUBLIC_CALLERS", ceilings)
    project.tools("@tool\ndef refund(): ...")
    await project.open(CHAT)
    replies = [await say(project, user, "Hi", PROXIED) for user in ("ann", "ann", "ann", "bob", "cat")]
    assert [reply.status_code for reply in replies] == [200, 200, 429, 200, 429]
    assert 'give the flow a "budget"' in replies[-1].json()["error"] and len(mock.requests) == 3
    assert (await say(project, "ann", "Hi")).is_success
    await project.open("    budget: {modelCalls: 100}" + CHAT)
    assert (await say(project, "ann", "Hi", PROXIED)).is_success


async def test_a_secret_goes_to_no_host_that_a_model_chooses(project, mock, site, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "the key of the shop")
    project.settings(f'network: {{allow: ["{site.address}"]}}')
    flow = """
        nodes:
          - {type: trigger, name: go}
          - {type: aiAgent, name: agent, prompt: Look it up}
          - {type: httpRequest, name: get, url: "{{input.url}}", headers: {X-Key: "${env.SHOP_API_KEY}"}}
        edges: [{source: go, target: agent}, {source: get, target: agent, type: tool}]
    """
    for allowed, count in (("", 0), (f'tokenHosts: ["{site.address}"], ', 1)):
        mock.script(Call("get", {"url": site.url}), "Done.")
        await (await project.open(flow.replace("headers:", f"{allowed}headers:"))).invoke("go")
        assert len(site.received) == count


async def test_health_shows_a_broker_that_cannot_be_reached(project, site):
    await site.__aexit__()
    project.settings(f'brokers: {{default: {{url: "mqtt://{site.address}"}}}}')
    await project.open("nodes: [{type: mqttIn, name: in, topic: t}]")
    health = await project.http.get("/healthz")
    assert (health.status_code, "default" in health.json()["faults"][0]) == (503, True)
    assert (await project.http.get("/healthz", headers=PROXIED)).json() == {"status": "degraded"}
    assert (await project.http.get("/healthz/serving")).status_code == 200
