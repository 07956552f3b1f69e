"""Signed deliveries.

Those in signed_deliveries.json were signed with SECRET by the senders' own Python libraries: stripe 17.2, slack_sdk
3.53, standardwebhooks 1.4 and twilio 9.14. Those with a `secret` of their own were signed with a private key: v2a by
standardwebhooks, and v1a, which it lacks, by cryptography as the specification says.
"""

import asyncio
import base64
import hmac
import json
from pathlib import Path
from types import SimpleNamespace

import pytest

from headrace.web import signatures
from tests.promises.shop import runs

SECRET = "whsec_dGhlIHNpZ25pbmcgc2VjcmV0IG9mIHRoZSB0ZXN0cw=="
SIGNED_AT = 1_800_000_000
DELIVERIES = json.loads(Path(__file__).with_name("signed_deliveries.json").read_text("utf-8"))
EVENTS = [name for name in DELIVERIES if "," not in name and name != "slack handshake"]


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=SIGNED_AT + 10)
    monkeypatch.setattr(signatures, "time", SimpleNamespace(time=lambda: clock.now))
    return clock


@pytest.fixture
def receiving(project, clock, monkeypatch):
    """Opens a webhook for the sender of this delivery."""

    async def open(name, secret=None):
        monkeypatch.setenv("SIGNING", secret or DELIVERIES[name].get("secret", SECRET))
        project.settings("server: {publicUrl: https://shop.example/agents}")
        authentication = {"type": DELIVERIES[name]["type"], "secret": "${env.SIGNING}"}
        await project.open(f"nodes: [{{type: webhookTrigger, name: hook, authentication: {authentication}}}]")

    return open


async def deliver(project, name, headers=None, **changes):
    delivery = DELIVERIES[name] | changes
    address = f"/webhook/hook?{delivery['query']}".rstrip("?")
    return await project.http.post(
        address, content=delivery["body"], headers=delivery["headers"] | (headers or {})
    )


@pytest.mark.parametrize("is_mounted", [False, True])
@pytest.mark.parametrize("name", EVENTS)
async def test_only_the_delivery_as_it_was_signed_starts_a_run(project, receiving, name, is_mounted):
    project.is_mounted = is_mounted
    await receiving(name)
    delivery = DELIVERIES[name]
    [header] = [each for each in delivery["headers"] if each.endswith("signature")]
    refusals = [
        await deliver(project, name, body=delivery["body"].replace("1", "2")),
        await deliver(project, name, body=delivery["body"] + "&more" + "x" * 100_000),
        *[
            await deliver(project, name, {header: each})
            for each in ("", "v1", "t=,v1=", "t=1e999,v1=x", "v1,=")
        ],
    ]
    assert ({each.status_code for each in refusals}, await runs(project)) == ({401}, [])
    assert (await deliver(project, name)).status_code == 200
    [run] = await runs(project)
    assert (await project.agent.trace(run["id"]))["input"]["auth"] == {"type": delivery["type"]}


@pytest.mark.parametrize("name", ["stripe", "slack", "standard", "twilio"])
async def test_another_secret_is_refused(project, receiving, name):
    await receiving(name, SECRET.replace("dGhl", "dGhm"))
    assert (await deliver(project, name)).status_code == 401


@pytest.mark.parametrize("secret", ["whsec_", "whsec_é", "whpk_AAAA", SECRET.replace("whsec_", "whsk_")])
async def test_an_unusable_standard_secret_is_named(project, receiving, secret):
    await receiving("standard", secret)
    assert "whsec_ or whpk_" in (await deliver(project, "standard")).json()["error"]


@pytest.mark.parametrize("name", ["stripe", "slack", "standard", "standard v1a"])
async def test_a_signature_holds_for_five_minutes(project, receiving, clock, name):
    await receiving(name)
    for clock.now in (SIGNED_AT - 301, SIGNED_AT + 301):
        refusal = await deliver(project, name)
        assert (refusal.status_code, "replay" in refusal.json()["error"]) == (401, True)
    clock.now = SIGNED_AT + 299
    assert (await deliver(project, name)).status_code == 200


@pytest.mark.parametrize("name", ["stripe", "slack", "slack command", "standard", "twilio"])
async def test_redeliveries_and_replays_are_one_run_also_after_a_restart(project, receiving, name):
    await receiving(name)
    answers = await asyncio.gather(*(deliver(project, name) for _ in range(3)))
    await project.open()
    for unsigned in ("x-github-delivery", "i-twilio-idempotency-token", "idempotency-key", "svix-id"):
        answers.append(await deliver(project, name, {unsigned: "another"}))
    if f"{name}, again" in DELIVERIES:
        answers.append(await deliver(project, f"{name}, again"))
    assert ({each.status_code for each in answers}, len(await runs(project))) == ({200}, 1)
    await deliver(project, f"{name}, other")
    assert len(await runs(project)) == 2


async def test_a_call_may_send_the_same_fields_twice(project, receiving):
    await receiving("twilio call")
    for token in ("first", "first", "second"):
        await deliver(project, "twilio call", {"i-twilio-idempotency-token": token})
    assert len(await runs(project)) == 2


@pytest.mark.parametrize(
    ("name", "header", "other"),
    [("stripe", "stripe-signature", "v1=00,"), ("standard", "webhook-signature", "v1,AA== ")],
)
async def test_one_of_several_signatures_is_enough(project, receiving, name, header, other):
    await receiving(name)
    assert (
        await deliver(project, name, {header: other + DELIVERIES[name]["headers"][header]})
    ).status_code == 200


async def test_slacks_test_of_the_address_is_answered_without_a_run(project, receiving):
    await receiving("slack")
    answer = await deliver(project, "slack handshake")
    assert (answer.json(), await runs(project)) == ({"challenge": "say this"}, [])


async def test_twilios_signature_covers_the_url(project, receiving):
    await receiving("twilio")
    refusal = await deliver(project, "twilio", query="shop=another")
    assert (refusal.status_code, "server.publicUrl" in refusal.json()["error"]) == (401, True)


@pytest.mark.parametrize("type", ["text/plain", "text/plain; not=x-www-form-urlencoded"])
async def test_a_twilio_form_cannot_be_replayed_as_text(project, receiving, type):
    await receiving("twilio")
    assert (await deliver(project, "twilio", {"content-type": type})).status_code == 401


@pytest.mark.parametrize("name", ["stripe", "slack", "standard", "twilio"])
async def test_the_old_secret_holds_beside_its_replacement(project, receiving, name):
    await receiving(name, f"{SECRET.replace('dGhl', 'dGhm')} {SECRET}\n")
    assert (await deliver(project, name)).status_code == 200


async def test_one_word_of_a_secret_is_not_a_secret(project, receiving):
    await receiving("stripe", f"my {SECRET}")
    assert (await deliver(project, "stripe")).status_code == 401


async def test_nobody_can_sign_with_a_public_key(project, receiving):
    await receiving("standard v1a")
    delivery = DELIVERIES["standard v1a"]
    key = base64.b64decode(delivery["secret"].removeprefix("whpk_"))
    digest = hmac.digest(key, f"msg_1.{SIGNED_AT}.{delivery['body']}".encode(), "sha256")
    for version in ("v1", "v1a"):
        headers = {"webhook-signature": f"{version},{base64.b64encode(digest).decode()}"}
        assert (await deliver(project, "standard v1a", headers)).status_code == 401


async def test_a_v2a_signature_holds_only_for_its_endpoint(project, receiving):
    key = DELIVERIES["standard v1a"]["secret"]
    await receiving("standard v2a", key)
    assert "whpk_KEY.ENDPOINT_ID" in (await deliver(project, "standard v2a")).json()["error"]
    await receiving("standard v2a", f"{key}.ep_2")
    for name in ("standard v2a", "standard v1a"):
        assert (await deliver(project, name)).status_code == 401


@pytest.mark.parametrize("is_mounted", [False, True])
async def test_slacks_unsigned_ssl_check_is_answered_and_carries_nothing(project, receiving, is_mounted):
    async def post(body, type="application/x-www-form-urlencoded"):
        return (
            await project.http.post("/webhook/hook", content=body, headers={"content-type": type})
        ).status_code

    project.is_mounted = is_mounted
    await receiving("slack")
    assert [await post("ssl_check=1&token=abc"), await post("token=abc&ssl_check=1")] == [200, 200]
    refused = [
        await post("ssl_check=1&command=/pay"),
        await post("ssl_check=0"),
        await post("ssl_check=1", "text/plain"),
        await post("ssl_check=1&token=", "application/x-www-form-urlencoded; charset=utf-16-le"),
    ]
    assert (refused, await runs(project)) == ([401] * 4, [])
