"""One stored message gives one turn, and its answer goes back where it came from."""

import asyncio

import pytest

from headrace.config.channels import Notices
from tests.channels.relay import TOKEN
from tests.mock_models import Fail

NOTICES = Notices()
AGENT = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: %s}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
      - {type: simpleMemory, name: history}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
"""
MENU = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: say, name: menu, text: Which?, choices: %s, humanInTheLoop: true}
      - {type: say, name: picked, text: "Picked {{input.message}}."}
    edges:
      - {source: chat, target: menu}
      - {source: menu, target: picked}
"""


def echo(request):
    return " | ".join(text for role, text, *_ in request.messages if role == "user")


async def test_each_customer_has_a_history_of_their_own_also_in_a_group(project, relay, mock):
    mock.answer = echo
    await project.open(AGENT % 0)
    assert await relay.ask("a", "1") == "a"
    assert await relay.ask("b", "2") == "b"
    assert await relay.ask("c", "1") == "a | c"
    assert await relay.ask("d", "1", room="group") == "d"
    assert await relay.ask("e", "2", room="group") == "e"
    customers = (await project.api("GET", "/customers")).json()["items"]
    assert [each["id"] for each in customers] == ["chat:1", "chat:2"]


async def test_a_message_that_is_delivered_again_is_one_turn(project, relay, mock):
    await project.open(AGENT % 0)
    await asyncio.gather(*(relay.write("Hello", id="same") for _ in range(3)))
    await relay.settle()
    await project.open()
    await relay.write("Hello, edited", id="same")
    await relay.settle()
    assert (relay.texts(), len(mock.requests)) == (["ok"], 1)


async def test_a_burst_is_one_turn_and_keeps_the_conversations_place(project, relay):
    await project.open(MENU.replace("gather: 0", "gather: 0.3") % "[]")
    assert await relay.ask("Hello") == "Which?"
    for text in ("the", "red", "one"):
        await relay.write(text)
    await relay.settle()
    assert relay.texts() == ["Which?", "Picked the\nred\none."]


async def test_a_burst_survives_a_crash(project, relay, mock):
    mock.answer = echo
    await project.open(AGENT % 0.5)
    await relay.write("one")
    await relay.write("two")
    await project.crash()
    assert await relay.heard(1) == ["one\ntwo"]


async def test_an_answer_that_a_later_node_replaces_is_never_sent(project, relay, mock):
    mock.script("Rude.")
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
          - {type: delay, name: pause, duration: 0.05}
          - {type: say, name: instead, text: Polite.}
        edges: [{source: chat, target: agent}, {source: agent, target: pause}, {source: pause, target: instead}]
    """)
    assert await relay.ask("Hello") == "Polite."


async def test_a_failed_turn_is_answered_but_not_for_ever(project, relay, mock):
    mock.answer = lambda request: Fail(400, "a secret cause")
    await project.open(AGENT % 0)
    for _ in range(7):
        await relay.write("Hello")
    await relay.settle()
    assert relay.texts() == [NOTICES.failed] * 5
    mock.script("Back.")
    assert await relay.ask("Hello") == "Back."
    assert await relay.ask("Hello") == NOTICES.failed


async def test_a_button_acts_once_and_only_for_its_customer(project, relay):
    await project.open(MENU % "[Red, Green]")
    await relay.ask("Hello", room="group")
    buttons = relay.sent[-1]["buttons"]
    await relay.write(sender="2", room="group", button=buttons["Red"])
    await asyncio.gather(*(relay.write(room="group", button=buttons["Green"]) for _ in range(2)))
    await relay.write(room="group", button=buttons["Red"])
    await relay.write(room="group", button="nonsense")
    await relay.settle()
    assert relay.texts("group") == ["Which?", "Picked Green."]


async def test_a_button_of_an_earlier_question_does_not_answer_the_present_one(project, relay):
    await project.open(MENU % "[Red, Green]")
    await relay.ask("Hello")
    old = relay.sent[-1]["buttons"]["Red"]
    assert await relay.ask("2") == "Picked 2."
    await relay.ask("Again")
    assert await relay.ask(button=old) == NOTICES.old_choice
    assert await relay.ask(" green ") == "Picked Green."


@pytest.mark.parametrize(("typed", "picked"), [("2", "B"), ("4.", "1"), ("1", "1"), ("9", "9")])
async def test_choices_that_do_not_fit_on_buttons_are_numbered(project, relay, typed, picked):
    await project.open(MENU % "[A, B, C, 1]")
    assert await relay.ask("Hello") == "Which?\n\n1. A\n2. B\n3. C\n4. 1"
    assert await relay.ask(typed) == f"Picked {picked}."


async def test_a_webhooks_caller_picks_a_choice_by_its_number(project):
    await project.open(
        (MENU % "[Red, Green]").replace(
            "chatTrigger, name: chat, channels: [chat], gather: 0", "webhookTrigger, name: chat"
        )
    )
    for message, expected in [("Hello", "Which?\n\n1. Red\n2. Green"), ("2", "Picked Green.")]:
        reply = await project.http.post("/webhook/chat", json={"message": message, "sessionId": "a"})
        assert reply.json()["response"] == expected


async def test_a_test_run_gets_its_answer_as_the_response_and_sends_nothing(project, relay):
    agent = await project.open(AGENT % 1)
    forged = {"message": "Hello", "channel": "chat", "delivery": {"chat": "chat/1", "address": {"to": "1"}}}
    assert (await agent.invoke("chat", forged)).response == "ok"
    assert (await agent.invoke("chat", "Hello")).response == "ok"
    await relay.settle()
    assert relay.sent == []


async def test_a_delivery_that_is_unsigned_or_malformed_starts_nothing(project, relay):
    await project.open(AGENT % 0)
    assert (await project.http.post("/channels/chat", json={"id": 1, "from": 1})).status_code == 401
    headers = {"authorization": f"Bearer {TOKEN}"}
    for body in ({"id": 1}, {"id": 1, "from": "x" * 300}):
        assert (await project.http.post("/channels/chat", json=body, headers=headers)).status_code == 400
    assert (await project.api("GET", "/runs")).json()["items"] == []


async def test_erasing_a_customer_or_clearing_a_session_removes_the_chats_messages(project, relay):
    agent = await project.open(AGENT % 0)
    for sender in "123":
        await relay.ask(f"words of {sender}", sender)
    await relay.settle()
    export = await agent.customers.export("chat:1")
    assert [row["content"]["text"] for row in export["chat_messages"]] == ["words of 1", "ok"]
    await agent.customers.erase("chat:1")
    assert (await project.api("DELETE", "/sessions/chat/2")).status_code == 200
    assert await agent.database.fetch("SELECT DISTINCT customer FROM chat_messages") == [("chat:3",)]


def test_the_checker_names_what_is_wrong_with_channels(project, relay):
    project.flow("""
        nodes:
          - {type: chatTrigger, name: first, channels: [chat, taem]}
          - {type: chatTrigger, name: second}
          - {type: approval, name: check, notify: {channel: staff, to: x}}
        edges: [{source: first, target: check}]
    """)
    problems = "\n".join(project.problems())
    assert 'no channel "taem". Did you mean "team"?' in problems
    assert 'the channel "chat" already belongs to main/first' in problems
    assert 'no channel "staff"' in problems
    project.settings("channels:\n  a: {kind: rellay}\n  b: {kind: Relay, url: x, tokn: y}")
    problems = "\n".join(project.problems())
    assert 'headrace.yaml:4: "a": there is no kind of channel "rellay". Did you mean "relay"?' in problems
    assert 'headrace.yaml:5: "b": unknown field "tokn". Did you mean "token"?' in problems
