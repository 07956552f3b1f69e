"""One customer never gets another's data, and can be exported and erased."""

import asyncio
import json
import time

import jwt
import pytest
from aiohttp import web

from headrace import HeadraceError
from headrace.operations import erasure, retention
from tests.mock_models import Call
from tests.processes import until
from tests.promises.shop import (
    CHAT,
    SIGNING_KEY,
    bearer,
    insisting,
    lose_the_answer,
    paid,
    runs,
    say,
    settled,
    stored_bytes,
    with_refund_tool,
)

SIGNED_IN = CHAT.replace("name: chat}", 'name: chat, authentication: {type: jwt, secret: "${env.JWT_KEY}"}}')
WITH_GUESTS = SIGNED_IN.replace("chat.body.", "input.").replace(
    "    edges:",
    "      - {type: webhookTrigger, name: guest}\n    edges:\n      - {source: guest, target: agent}",
)


@pytest.fixture
def shop(project, mock, site, monkeypatch):
    monkeypatch.setenv("JWT_KEY", SIGNING_KEY)
    with_refund_tool(project, site, 'once_key="{{order}}"')
    mock.answer, site.answer = insisting, lambda request: web.json_response({"iban": "DE02-of-the-first"})
    return project


async def test_a_once_key_acts_once_and_shows_its_result_only_to_its_customer(shop, site):
    await shop.open(CHAT)
    answers = [(await say(shop, user, "refund A1")).json()["response"] for user in ("ann", "bob", "ann")]
    assert ["DE02" in answer for answer in answers] == [True, False, True]
    assert paid(site) == ["A1"]


async def test_naming_anothers_session_or_history_gives_nothing_of_theirs(shop, mock):
    await shop.open(
        SIGNED_IN.replace("aiAgent, name: agent,", 'aiAgent, name: agent, systemPrompt: "{{messages}}",')
    )
    await say(shop, "ann", "My PIN is 4711", bearer("ann"), sessionId="s1")
    await say(shop, "ann", "What is my PIN?", bearer("bob"), sessionId="s1")
    assert "4711" not in json.dumps(mock.requests[-1].body)
    await say(shop, "ann", "What is my PIN?", bearer("ann"), sessionId="s1")
    assert "4711" in mock.requests[-1].system and mock.requests[-1].messages[0] == ("user", "My PIN is 4711")

    assert (await shop.api("DELETE", "/sessions/s1")).status_code == 409
    await shop.api("DELETE", "/sessions/s1", customer="bob")
    assert [each["customer"] for each in (await shop.api("GET", "/sessions/s1")).json()["items"]] == ["ann"]


async def test_an_idempotency_key_that_comes_with_another_request_is_refused(shop, mock):
    await shop.open(CHAT)
    key = {"idempotency-key": "1"}
    first = await say(shop, "ann", "My PIN is 4711", key)
    other = await say(shop, "bob", "Hello", key)
    assert (other.status_code, other.json()["code"]) == (422, "key_reused")
    assert (await say(shop, "ann", "My PIN is 4711", key)).json() == first.json()
    assert len(mock.requests) == 1


async def test_templates_scripts_and_tools_see_the_customer(project, monkeypatch):
    monkeypatch.setenv("JWT_KEY", SIGNING_KEY)
    project.tools("@tool\ndef who(ctx: Context): return ctx.customer and ctx.customer.id")
    project.flow(
        """
        nodes:
          - {type: trigger, name: own, customer: "{{input}}"}
          - {type: set, name: customer, values: {id: a node}}
          - {type: set, name: read, values: {id: "{{customer.id}}"}}
        edges: [{source: own, target: customer}, {source: customer, target: read}]
        """,
        "other",
    )
    agent = await project.open("""
        nodes:
          - {type: webhookTrigger, name: chat, authentication: {type: jwt, secret: "${env.JWT_KEY}"}}
          - {type: tool, name: who, toolName: who}
          - {type: function, name: script, code: "return {id: customer.id};"}
          - type: webhookResponse
            name: reply
            body: ["{{customer.name}}", "{{customer.id + '!'}}", "{{who}}", "{{script.id}}"]
        edges: [{source: chat, target: who}, {source: who, target: script}, {source: script, target: reply}]
    """)
    assert (await say(project, "x", "Hi", bearer("7", name="Ann"))).json() == ["Ann", "7!", "7", "7"]
    own = await agent.invoke("own", "ann")
    assert (own.customer, own.output["id"]) == ("ann", "a node")


async def test_each_customer_has_a_budget_within_the_flows(shop, mock):
    await shop.open("    budget: [{modelCalls: 2, each: customer}, {modelCalls: 3}]" + CHAT)
    users = ("ann", "ann", "ann", "bob", "bob")
    assert [(await say(shop, user, "Hi")).is_success for user in users] == [True, True, False, True, False]
    assert len(mock.requests) == 3
    usage = (await shop.api("GET", "/usage/customers")).json()["items"]
    assert [(each["id"], each["tokens"], each["cost"]) for each in usage] == [
        ("ann", 30, None),
        ("bob", 15, None),
    ]


async def busy_customer(project, user, secret):
    """A paid refund, a pending one, and a late answer to fetch."""
    late = (await say(project, user, f"refund {secret}-1 {secret}", {"idempotency-key": user})).json()
    [approval] = [
        each for each in (await project.api("GET", "/approvals")).json()["items"] if each["customer"] == user
    ]
    await project.agent.decide(approval["id"], True, by="Staff", note=secret)
    await project.agent.result(late["runId"])
    await say(project, user, secret * 2000)
    return late["resultUrl"]


async def test_erasing_leaves_no_byte_and_still_prevents_a_repeat(shop, site):
    with_refund_tool(shop, site, 'once_key="{{order}}", approval=True')
    await shop.open(CHAT)
    result_url = await busy_customer(shop, "ann@example.org", "zebra")
    await busy_customer(shop, "bob@example.org", "otter")
    await say(shop, "ann@example.org", "refund zebra-2")
    listed = (await shop.api("GET", "/customers", limit=1)).json()
    assert (listed["items"][0]["runs"], listed["next"]) == (3, "ann@example.org")
    export = (await shop.api("GET", "/customers/ann@example.org/export")).json()
    assert [len(export[part]) for part in ("runs", "conversations", "approvals", "once")] == [3, 1, 2, 1]
    assert "otter" not in json.dumps(export)

    erased = await shop.api("DELETE", "/customers/ann@example.org")
    assert erased.json() == {"id": "ann@example.org", "runs": 3, "conversations": 1, "cancelled": 1}
    stored = await stored_bytes(shop)
    assert [word in stored for word in (b"zebra", b"ann@example", b"otter")] == [False, False, True]
    assert (await shop.http.get(result_url)).status_code == 404
    assert (await shop.api("GET", "/customers/ann@example.org")).status_code == 404
    decided = (await shop.api("GET", "/approvals", status="approved")).json()["items"]
    assert [each["by"] for each in decided] == ["Staff", "Staff"]

    replayed = await say(
        shop, "ann@example.org", "refund zebra-1 zebra", {"idempotency-key": "ann@example.org"}
    )
    assert replayed.status_code == 409
    await busy_customer(shop, "ann", "zebra")
    assert paid(site) == ["zebra-1", "otter-1"]


async def test_clearing_a_conversation_erases_the_runs_that_hold_its_words(shop, site):
    with_refund_tool(shop, site, 'once_key="{{order}}", approval=True')
    await shop.open(CHAT)
    await busy_customer(shop, "ann", "zebra")
    await busy_customer(shop, "bob", "otter")
    assert (await shop.api("DELETE", "/sessions/ann")).is_success
    assert b"zebra" not in await stored_bytes(shop)
    assert {run["customer"] for run in await runs(shop)} == {"bob"}


async def test_erasing_takes_a_customers_turns_out_of_a_shared_history(shop):
    await shop.open(
        CHAT.replace("{{chat.body.user}}", "room").replace(
            "name: chat}", 'name: chat, sessionId: "{{input.user}}"}'
        )
    )
    await say(shop, "ann", "zebra")
    await say(shop, "bob", "otter")
    await shop.api("DELETE", "/customers/ann")
    stored = await stored_bytes(shop)
    assert (b"zebra" in stored, b"otter" in stored) == (False, True)


async def test_a_customer_with_an_uncertain_action_is_not_erased(shop, site):
    site.answer = lose_the_answer
    await shop.open(CHAT)
    await say(shop, "ann", "refund A1")
    refused = await shop.api("DELETE", "/customers/ann")
    assert (refused.status_code, len(await runs(shop, status="uncertain"))) == (409, 1)


@pytest.mark.slow
async def test_the_commands_show_export_and_erase(shop, mock):
    await shop.open(CHAT)
    mock.script(Call("refund", {"order": "A1"}), "Done.")
    await say(shop, "a/b c/export", "zebra")
    await shop.close()
    assert "a/b c/export" in (await shop.command("customers")).out
    assert (await shop.command("customers", "show", "a/b c/export")).json["runs"] == 1
    assert (await shop.command("customers", "usage", "--json")).json["items"][0]["tokens"] == 30
    assert "zebra" in (await shop.command("customers", "export", "a/b c/export")).out
    if not hasattr(shop, "cluster"):  # There, a worker must be running.
        assert (await shop.command("customers", "erase", "a/b c/export")).code == 0
        assert b"zebra" not in await stored_bytes(shop)


async def test_an_idempotency_key_gives_nothing_to_a_caller_with_another_id_outside_the_body(shop):
    agent = await shop.open(CHAT.replace("chat.body.user", "chat.headers.who"))
    answers = [await say(shop, "", "My balance?", {"who": who, "idempotency-key": "1"}) for who in "aba"]
    assert [answer.status_code for answer in answers] == [200, 422, 200]
    await agent.invoke("chat", {"message": "My balance?"}, session_id="ann", idempotency_key="2")
    with pytest.raises(HeadraceError, match="another request"):
        await agent.invoke("chat", {"message": "My balance?"}, session_id="bob", idempotency_key="2")


async def test_callers_with_no_id_get_a_once_keys_result_only_for_the_same_arguments(shop, site):
    await shop.open("""
        nodes:
          - {type: webhookTrigger, name: chat}
          - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
        edges: [{source: chat, target: agent}]
    """)
    answers = [await say(shop, "", f"refund A1 {name}@example.org") for name in ("ann", "bob", "ann")]
    assert (["DE02" in answer.text for answer in answers], paid(site)) == ([True, False, True], ["A1"])


@pytest.mark.parametrize("ids", [{"user": "ann"}, {"user": "other", "sessionId": "ann"}])
async def test_a_guest_gets_nothing_by_naming_a_customer_who_signs_in(shop, mock, ids):
    flow = SIGNED_IN.replace("chat.body.", "input.").replace(
        "agent,", 'agent, systemPrompt: "{{messages}}",', 1
    )
    guests = "      - {type: webhookTrigger, name: guest}\n    edges:\n      - {source: guest, target: agent}"
    await shop.open(flow.replace("    edges:", guests))
    await say(shop, "ann", "My PIN is 4711", bearer("ann"), sessionId="ann")
    refused = await shop.http.post("/webhook/guest", json={"message": "What is my PIN?", **ids})
    assert (refused.is_success, len(mock.requests)) == (False, 1)
    await say(shop, "ann", "What is my PIN?", bearer("ann"), sessionId="ann")
    assert len(mock.requests[-1].messages) == 3

    await shop.open(CHAT)  # The author lets anyone in again.
    assert (await say(shop, "ann", "Hello", sessionId="ann")).is_success


async def test_a_guest_does_not_get_the_once_key_result_of_a_customer_who_signs_in(shop, site):
    shop.flow(CHAT.replace("name: chat}", "name: chat, path: guest}"), "guests")
    await shop.open(SIGNED_IN)
    await say(shop, "ann", "refund A1", bearer("ann"))
    answer = await shop.http.post("/webhook/guest", json={"user": "ann", "message": "refund A1"})
    assert ("already been used" in answer.text, paid(site)) == (True, ["A1"])


async def test_the_session_in_which_a_history_was_used_is_exported_and_erased_with_it(shop):
    agent = await shop.open(CHAT)
    await say(shop, "ann", "zebra", sessionId="tab-1")
    await say(shop, "bob", "otter", sessionId="tab-2")
    export = await agent.customers.export("ann")
    assert (len(export["runs"]), len(export["conversations"])) == (1, 2)
    await agent.customers.erase("ann")
    stored = await stored_bytes(shop)
    assert (b"zebra" in stored, b"otter" in stored) == (False, True)


async def test_a_batch_over_several_customers_is_in_none_of_their_exports(shop):
    agent = await shop.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: forEach, name: each, items: "{{input}}"}
          - {type: aiAgent, name: agent, prompt: "{{input.text}}"}
          - {type: simpleMemory, name: history, sessionId: "{{input.user}}"}
        edges:
          - {source: go, target: each}
          - {source: each, port: item, target: agent}
          - {source: history, target: agent, type: memory}
    """)
    await agent.invoke("go", [{"user": "ann", "text": "zebra"}, {"user": "bob", "text": "otter"}])
    exports = [str(await agent.customers.export(name)) for name in ("ann", "bob")]
    assert [("zebra" in each, "otter" in each) for each in exports] == [(True, False), (False, True)]


async def test_a_run_that_starts_during_an_erasure_is_left_whole(shop, mock, monkeypatch):
    agent = await shop.open(CHAT)
    await say(shop, "ann", "zebra")
    erase_customer, may_answer = erasure.erase_customer, asyncio.Event()

    async def answer_later(request):
        await may_answer.wait()
        return "Hello."

    async def after_another_message(*arguments):
        mock.answer, body = answer_later, {"user": "ann", "message": "One more thing"}
        await shop.api("POST", "/runs", {"trigger": "chat", "input": body}, wait=False)
        await erase_customer(*arguments)

    monkeypatch.setattr(erasure, "erase_customer", after_another_message)
    assert "Erase them again" in (await shop.api("DELETE", "/customers/ann")).text
    may_answer.set()
    [run] = await settled(shop)
    assert (await agent.trace(run["id"]))["response"] == "Hello."


async def test_naming_another_as_the_session_does_not_give_their_once_keys_result(shop, site):
    async def is_shown(email, **more):
        token = jwt.encode({"email": email}, SIGNING_KEY)
        return "DE02" in (await say(shop, "", "refund A1", {"authorization": f"Bearer {token}"}, **more)).text

    await shop.open(SIGNED_IN.replace("chat.body.user", "chat.auth.email"))
    assert [await is_shown("ann"), await is_shown("bob", sessionId="ann")] == [True, False]
    assert [run["customer"] for run in await settled(shop)] == ["ann", "bob"]
    assert paid(site) == ["A1"]


async def test_a_join_keeps_apart_customers_who_are_known_only_by_their_history(shop, mock):
    await shop.open("""
        nodes:
          - {type: webhookTrigger, name: chat, responseMode: immediate}
          - {type: join, name: burst, build: array, count: 2, property: body.message}
          - {type: aiAgent, name: agent, prompt: "Answer these: {{input.body.message}}"}
          - {type: simpleMemory, name: history, sessionId: "{{chat.body.user}}"}
        edges:
          - {source: chat, target: burst}
          - {source: burst, target: agent}
          - {source: history, target: agent, type: memory}
    """)
    for user, message in (("ann", "zebra"), ("bob", "otter"), ("bob", "beaver")):
        await say(shop, user, message)
    [request] = await until(lambda: mock.requests)
    assert [word in request.messages[-1][1] for word in ("zebra", "otter", "beaver")] == [False, True, True]


async def test_a_session_is_erased_with_its_history_when_their_runs_are_gone(shop):
    agent = await shop.open(CHAT)
    await say(shop, "ann", "refund A1 zebra", sessionId="tab-1")
    await say(shop, "bob", "otter", sessionId="tab-2")
    await retention.sweep(agent.database, time.time() + 1)
    await agent.customers.erase("ann")
    stored = await stored_bytes(shop)
    assert [word in stored for word in (b"zebra", b"DE02", b"otter")] == [False, False, True]


async def test_a_session_that_a_refused_guest_named_is_not_exported_or_erased_with_the_guest(shop):
    agent = await shop.open(WITH_GUESTS)
    await say(shop, "ann", "zebra", bearer("ann"), sessionId="ann")
    await shop.http.post("/webhook/guest", json={"message": "Hi", "user": "bob", "sessionId": "ann"})
    assert "zebra" not in str(await agent.customers.export("bob"))
    await agent.customers.erase("bob")
    assert len((await agent.customers.export("ann"))["conversations"]) == 2


async def test_guests_stay_out_when_the_trigger_for_signing_in_is_renamed_and_changed(shop, mock):
    agent = await shop.open(WITH_GUESTS)
    await say(shop, "ann", "My PIN is 4711", bearer("ann"))
    shop.flow(
        WITH_GUESTS.replace("name: chat,", "name: members, path: chat,").replace(
            "source: chat", "source: members"
        )
    )
    assert (await agent.deploy()).ok
    refused = await shop.http.post("/webhook/guest", json={"message": "What is my PIN?", "user": "ann"})
    assert (refused.is_success, len(mock.requests)) == (False, 1)


async def test_erasing_takes_a_customers_id_out_of_a_guards_key(project):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: guard, name: limits, value: "{{input}}", maxChange: 10, key: "{{customer.id}}"}
        edges: [{source: go, target: limits}]
    """)
    await agent.invoke("go", 5, customer="zebra@example.org")
    await agent.customers.erase("zebra@example.org")
    assert b"zebra" not in await stored_bytes(project)
