"""Conversations from a channel, as cases and as scenarios."""

import json

import pytest

from headrace.engine import operator
from headrace.testing import scenarios
from tests.channels.relay import relay  # noqa: F401
from tests.mock_models import Call

DESK = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0.2}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
      - {type: handover, name: person, notify: {channel: team, to: staff}}
      - {type: sendMessage, name: tell, channel: chat, to: "2", text: Hello}
    edges:
      - {source: chat, target: agent}
      - {source: person, target: agent, type: tool}
      - {source: tell, target: agent, type: tool}
"""


def desk_model(request):
    last = request.body["messages"][-1]
    if last["role"] != "user":
        return "Done."
    calls = {"person": Call("person"), "tell": Call("tell"), "refund": Call("refund", {"order": "big"})}
    return calls.get(last["content"], f"You said {last['content']}")


@pytest.fixture
async def desk(shop, project, relay, mock):  # noqa: F811
    mock.answer = desk_model
    await project.open(DESK)
    return relay


async def test_no_message_reaches_a_customer_or_staff(shop, desk, site):
    trials = await shop.trials("""
        stubs: {tell: real}
        cases:
          - {send: tell, customer: "chat:1", expect: {called: tell}}
          - steps:
              - {send: person, expect: {status: handover}}
              - {staff: I am here., expect: {contains: I am here.}}
              - {handBack: All is well., expect: {status: completed}}
    """)
    await desk.settle()
    assert [trial["failures"] for trial in trials] == [[], []] and desk.sent == []


async def test_a_simulated_customer_stops_at_a_hand_over(shop, desk, mock):
    mock.script(json.dumps({"message": "person", "done": False}))
    [trial] = await shop.trials("cases: [{simulate: Ask for a person., expect: {status: handover}}]")
    assert trial["passed"] and len(trial["turns"]) == 1


@pytest.mark.slow
async def test_a_confirmation_over_a_webhook_is_replayed(shop, project):
    project.tools("@tool(confirm=True)\ndef refund(order: str): return 'paid'")
    agent = await project.open()
    for message in ("refund 1", "Yes"):
        await agent.invoke("chat", {"message": message}, session_id="s")
    [trial] = await shop.trials("cases: [{conversations: {same: calls}}]")
    assert (trial["failures"], trial["turns"][1]["response"]) == ([], "You said paid")
    assert (await project.api("POST", "/runs/s/scenario")).is_success
    assert [await scenario.failure() for scenario in scenarios(project.root)] == [None]


@pytest.mark.slow
async def test_a_chat_with_a_burst_and_waits_for_staff_is_replayed_in_order(shop, project, desk):
    engine = project.agent.engine
    for text in ("Good", "morning"):
        await desk.write(text)
    await desk.settle()
    for text in ("tell", "refund", "Still there?"):
        await desk.ask(text)
    await desk.decide(True)
    await desk.settle()
    await desk.ask("person")
    await desk.write("Hello?")
    await desk.settle()
    await operator.write_to_customer(engine, (await desk.handover()).id, "m1", "Yes.", None)
    await operator.hand_back(engine, (await desk.handover()).id, None, None)
    await desk.settle()
    sent = len(desk.sent)

    [trial] = await shop.trials("cases: [{conversations: {same: [path, calls]}}]")
    assert (trial["failures"], trial["remarks"]) == ([], [])
    assert [turn["input"]["message"] if turn["input"] else turn["action"] for turn in trial["turns"]] == [
        *(
            "Good\nmorning",
            "tell",
            "refund",
            "Still there?",
            "approve",
            "person",
            "Hello?",
            "staff",
            "hand_back",
        )
    ]
    [latest] = (await project.api("GET", "/runs", limit=1)).json()["items"]
    assert (await project.api("POST", f"/runs/{latest['id']}/scenario")).is_success
    assert [await scenario.failure() for scenario in scenarios(project.root)] == [None]
    assert (len(desk.sent), len(shop.paid)) == (sent, 1)
