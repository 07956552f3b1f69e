"""`allowIf` and `confirm` hold whatever the model does, over a channel and over a webhook."""

import asyncio
import json

import pytest
from aiohttp import web

from headrace.config.channels import Notices
from headrace.engine import operator
from tests.mock_models import Call

NOTICES = Notices()
TOOLS = """
    @tool
    def look_up(order: str) -> dict:
        return {"order": order, "owner": "chat:1" if order == "A1" else "chat:2"}

    @tool(%s)
    async def refund(order: str, amount: int, ctx) -> str:
        with open(__file__ + ".log", "a") as log:
            log.write(f"{order} {amount}\\n")
        return "Paid."
"""
AGENT = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [look_up, refund]}
      - {type: simpleMemory, name: history}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
"""
QUESTION = "Shall I do this? **refund**\n\n- order: A1\n- amount: 20"


def refund(amount=20, order="A1"):
    return Call("refund", {"order": order, "amount": amount})


def paid(project):
    log = project.root / "tools/tools.py.log"
    return log.read_text().splitlines() if log.exists() else []


def last_result(mock):
    return mock.requests[-1].messages[-1][1]


async def test_allow_if_reads_the_customer_and_earlier_results_and_fails_closed(project, relay, mock):
    project.tools(
        TOOLS % 'allow_if="results.look_up.order === order && results.look_up.owner === customer.id"'
    )
    await project.open(AGENT)
    mock.script(refund(), "No.")
    await relay.ask("Refund it")
    assert "allowed only if this holds: results.look_up.order === order" in last_result(mock)
    mock.script(
        Call("look_up", {"order": "B2"}), refund(order="B2"), Call("look_up", {"order": "A1"}), "Found."
    )
    await relay.ask("Try the other")
    assert paid(project) == []
    mock.script(refund(), "Not yours.", refund(), "Done.")
    await relay.ask("Refund it", "2")
    await relay.ask("Refund it")
    assert paid(project) == ["A1 20"]


async def test_a_node_adds_to_a_tools_rule_and_staff_are_not_asked_about_what_is_refused(
    project, relay, mock
):
    project.tools(TOOLS % 'allow_if="amount <= 100", approval=True')
    node = '- {type: tool, name: pay, toolName: refund, allowIf: "amount >= 10"}\n    edges:'
    await project.open(
        AGENT.replace("edges:", f"  {node}\n      - {{source: pay, target: agent, type: tool}}")
    )
    mock.script([refund(5), refund(500)], "No.")
    assert await relay.ask("Refund it") == "No."
    assert await relay.approvals() == []


async def test_an_argument_cannot_stand_in_for_the_customer(project, relay, mock, other_site):
    await project.open(f"""
        nodes:
          - {{type: chatTrigger, name: chat, channels: [chat], gather: 0}}
          - {{type: aiAgent, name: agent, prompt: "{{{{input.message}}}}"}}
          - {{type: httpRequest, name: close, method: POST, url: "{other_site.url}", body: "{{{{input}}}}",
             allowIf: "account === customer.id"}}
        edges: [{{source: chat, target: agent}}, {{source: close, target: agent, type: tool}}]
    """)
    forged = {"account": "chat:2", "customer": {"id": "chat:2"}}
    mock.script(Call("close", forged), Call("close", {"account": "chat:1"}), "Done.")
    await relay.ask("Close it")
    assert [json.loads(each.body) for each in other_site.received] == [{"account": "chat:1"}]


async def test_only_the_customers_own_yes_runs_the_exact_call_once(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    await project.open(AGENT)
    mock.script(refund())
    assert await relay.ask("Refund it", room="group") == QUESTION
    yes = relay.sent[-1]["buttons"]["Yes"]
    await relay.write(sender="2", room="group", button=yes)
    assert await relay.ask("yes", "2", room="group") == "ok"
    await project.crash()
    assert paid(project) == []
    mock.script(refund(900))
    await asyncio.gather(*(relay.write(room="group", button=yes) for _ in range(2)))
    assert (await relay.heard(3, "group"))[-1] == QUESTION.replace("20", "900")
    assert await relay.ask("No", room="group") == "ok"
    assert paid(project) == ["A1 20"]


async def test_any_other_answer_goes_to_the_model(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    await project.open(AGENT)
    mock.script(refund(), refund(15))
    await relay.ask("Refund it")
    assert await relay.ask("Yes, but only 15") == QUESTION.replace("20", "15")
    assert "Yes, but only 15" in last_result(mock)
    assert await relay.ask("OK!") == "ok"
    assert paid(project) == ["A1 15"]


async def test_a_yes_that_came_before_the_question_does_not_count(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    await project.open(AGENT)
    has_written = asyncio.Event()

    async def slowly():
        await has_written.wait()
        return refund()

    mock.script(slowly())
    await relay.write("Refund it")
    await relay.write("yes")
    has_written.set()
    assert await relay.heard(2) == [QUESTION, "ok"]
    assert paid(project) == []


async def test_calls_of_one_reply_are_confirmed_one_at_a_time(project, relay, mock):
    project.tools(TOOLS % 'confirm="Pay back {{amount}}?"')
    await project.open(AGENT)
    mock.script([refund(1), refund(2)])
    assert [await relay.ask(text) for text in ("Both", "no", "yes")] == ["Pay back 1?", "Pay back 2?", "ok"]
    assert paid(project) == ["A1 2"]


@pytest.mark.parametrize("names", ["history", "session", "nothing"])
async def test_a_webhooks_caller_confirms_with_their_next_request(project, mock, names):
    project.tools(TOOLS % "confirm=True")
    flow = AGENT.replace("chatTrigger, name: chat, channels: [chat], gather: 0", "webhookTrigger, name: chat")
    flow = flow.replace("name: history}", 'name: history, sessionId: "{{chat.body.user}}"}')
    if names != "history":
        flow = "\n".join(line for line in flow.splitlines() if "history" not in line)
    await project.open(flow)
    caller = {"history": {"user": "a"}, "session": {"sessionId": "a"}, "nothing": {}}[names]

    async def send(message, **who):
        reply = await project.http.post("/webhook/chat", json={"message": message, **who})
        assert reply.status_code == 200
        return reply.json()

    mock.script(refund())
    asked = await send("Refund it", **caller)
    assert (asked["status"], asked["response"]) == ("confirmation", f"{QUESTION}\n\n1. Yes\n2. No")
    assert (await send("yes", user="b", sessionId="b"))["response"] == "ok"
    mock.script("It is paid.")
    assert (await send("1", **caller or {"sessionId": asked["sessionId"]}))["response"] == "It is paid."
    assert paid(project) == ["A1 20"]


async def test_an_action_on_an_edge_is_confirmed_too(project, relay, other_site):
    agent = await project.open(f"""
        nodes:
          - {{type: chatTrigger, name: chat, channels: [chat], gather: 0}}
          - {{type: trigger, name: batch}}
          - {{type: httpRequest, name: close, method: POST, url: "{other_site.url}", confirm: Close it?}}
          - {{type: say, name: done, text: Closed.}}
        edges: [{{source: chat, target: close}}, {{source: batch, target: close}}, {{source: close, target: done}}]
    """)
    answers = [await relay.ask(text) for text in ("Hi", "no", "Hi", "Yes")]
    assert answers == ["Close it?", NOTICES.not_confirmed, "Close it?", "Closed."]
    assert (await agent.invoke("batch", {"n": 1})).error["code"] == "no_customer"
    assert len(other_site.received) == 1


def test_a_rule_that_could_not_apply_is_a_check_error(project):
    project.tools(TOOLS % 'allow_if="amout < 5"')
    project.flow("""
        nodes: [{type: trigger, name: go}, {type: aiAgent, name: agent, prompt: Hi, confirm: true}]
        edges: [{source: go, target: agent}]
    """)
    problems = "\n".join(project.problems())
    assert 'no argument "amout". Did you mean "amount"?' in problems
    assert "only where it is attached as a tool" in problems


async def test_an_argument_cannot_stand_in_for_a_node_that_has_not_run(project, relay, mock, other_site):
    await project.open(f"""
        nodes:
          - {{type: chatTrigger, name: chat, channels: [chat], gather: 0}}
          - {{type: set, name: login, values: {{ok: true}}}}
          - {{type: aiAgent, name: agent, prompt: Help.}}
          - {{type: httpRequest, name: close, method: POST, url: "{other_site.url}", body: "{{{{input}}}}",
             allowIf: login.ok === true}}
        edges:
          - {{source: chat, target: login, condition: "input.message === 'password'"}}
          - {{source: chat, target: agent, condition: else}}
          - {{source: login, target: agent}}
          - {{source: close, target: agent, type: tool}}
    """)
    for text, total in (("Close it", 0), ("password", 1)):
        mock.script(Call("close", {"login": {"ok": True}}), "Done.")
        await relay.ask(text)
        assert len(other_site.received) == total


async def test_a_node_cannot_hide_an_argument_from_the_tools_own_rule(project, mock):
    project.tools(TOOLS % 'allow_if="amount <= 100"')
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: function, name: amount, code: "return 5;"}
          - {type: aiAgent, name: agent, prompt: Help., tools: [refund]}
        edges: [{source: go, target: amount}, {source: amount, target: agent}]
    """)
    mock.script(refund(9000), refund(20), "Done.")
    await agent.invoke("go")
    assert paid(project) == ["A1 20"]


async def test_an_item_of_a_batch_is_judged_by_its_own_results(project):
    project.tools(TOOLS % """allow_if="results.look_up.owner === 'chat:1'" """)
    agent = await project.open("""
        nodes:
          - {type: trigger, name: go}
          - {type: forEach, name: each, items: [B2, A1], concurrency: 2, onError: collect}
          - {type: tool, name: find, toolName: look_up, parameters: {order: "{{input}}"}}
          - {type: delay, name: pause, duration: 0.2}
          - {type: tool, name: pay, toolName: refund, parameters: {order: "{{find.order}}", amount: 1}}
        edges:
          - {source: go, target: each}
          - {source: each, target: find, port: item}
          - {source: find, target: pause}
          - {source: pause, target: pay}
    """)
    await agent.invoke("go")
    assert paid(project) == ["A1 1"]


async def test_a_tool_and_its_rule_see_facts_that_no_flow_reads(project, relay, mock):
    project.tools(TOOLS % 'allow_if="!customer.memory?.blocked"')
    project.tools("@tool(is_global=True)\ndef known(ctx): return ctx.customer.memory", "more")
    await project.open(AGENT)
    await relay.ask("Hello")
    await project.api("PUT", "/customer-memory/chat:1", {"name": "blocked", "value": "fraud"})
    mock.script(refund(), "No.", Call("known"), "Yes.")
    await relay.ask("Refund it")
    assert paid(project) == []
    await relay.ask("What do you know?")
    assert "fraud" in last_result(mock)


async def test_a_yes_to_a_question_that_has_not_arrived_does_not_count(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    await project.open(AGENT)
    relay.refuse = lambda message: web.Response(status=403) if message else None
    mock.script(refund())
    await relay.write("Refund it")
    await relay.settle()
    relay.refuse = lambda message: None
    await relay.ask("ok")
    assert paid(project) == []


@pytest.mark.parametrize("is_pressed", [False, True])
async def test_after_another_message_only_the_button_agrees(project, relay, mock, is_pressed):
    project.tools(TOOLS % "confirm=True")
    project.flow(
        """
        nodes: [{type: trigger, name: news}, {type: sendMessage, name: tell, text: It has shipped.}]
        edges: [{source: news, target: tell}]
        """,
        "news",
    )
    agent = await project.open(AGENT)
    mock.script(refund())
    await relay.ask("Refund it")
    yes = relay.sent[-1]["buttons"]["Yes"]
    await agent.invoke("news", customer="chat:1")
    await relay.heard(2)
    await (relay.ask(button=yes) if is_pressed else relay.ask("ok"))
    assert paid(project) == ["A1 20"] * is_pressed


async def test_a_question_is_still_answered_after_a_deploy_removes_confirm(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    await project.open(AGENT)
    mock.script(refund())
    await relay.ask("Refund it")
    await relay.settle()
    project.tools(TOOLS % "timeout=9")
    await project.open()
    await relay.ask("Yes")
    assert paid(project) == ["A1 20"]


async def test_a_caller_cannot_answer_for_another_by_naming_their_history_as_a_session(project, mock):
    project.tools(TOOLS % "confirm=True")
    flow = AGENT.replace("chatTrigger, name: chat, channels: [chat], gather: 0", "webhookTrigger, name: chat")
    await project.open(flow.replace("name: history}", 'name: history, sessionId: "{{chat.headers.user}}"}'))
    mock.script(refund())
    await project.http.post("/webhook/chat", json={"message": "Refund it"}, headers={"user": "a"})
    await project.http.post("/webhook/chat", json={"message": "yes", "sessionId": "a"}, headers={"user": "b"})
    assert paid(project) == []


async def test_choices_that_follow_a_confirmation_over_a_webhook_can_be_picked(project, other_site):
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: chat}}
          - {{type: httpRequest, name: close, method: POST, url: "{other_site.url}", confirm: Close it?}}
          - {{type: say, name: menu, text: Why?, choices: [Price, Service], humanInTheLoop: true}}
          - {{type: say, name: picked, text: "{{{{input.message}}}}."}}
        edges: [{{source: chat, target: close}}, {{source: close, target: menu}}, {{source: menu, target: picked}}]
    """)
    for message in ("Close it", "yes", "2"):
        reply = await project.http.post("/webhook/chat", json={"message": message, "sessionId": "a"})
    assert reply.json()["response"] == "Service."


async def test_a_question_is_open_again_once_another_runs_question_is_answered(
    project, relay, mock, other_site
):
    project.tools(TOOLS % "confirm=True")
    await project.open(f"""
        nodes:
          - {{type: chatTrigger, name: chat, channels: [chat], gather: 0}}
          - {{type: aiAgent, name: agent, prompt: "{{{{input.message}}}}", tools: [refund]}}
          - {{type: approval, name: check}}
          - {{type: httpRequest, name: close, method: POST, url: "{other_site.url}", confirm: Close it?}}
          - {{type: say, name: done, text: Closed.}}
        edges:
          - {{source: chat, target: check, condition: "input.message === 'close'"}}
          - {{source: chat, target: agent, condition: else}}
          - {{source: check, target: close}}
          - {{source: close, target: done}}
    """)
    await relay.ask("close")
    mock.script(refund())
    await relay.ask("Refund it")
    await relay.decide(True)
    await relay.heard(3)
    assert await relay.ask("yes") == "Closed."
    await relay.ask("And the refund?")
    assert "did not agree" in last_result(mock)
    assert paid(project) == []


async def test_each_item_of_a_batch_in_a_called_flow_is_confirmed_by_itself(project, relay):
    project.tools(TOOLS % 'confirm="{{amount}}?"')
    project.flow(
        """
        nodes:
          - {type: trigger, name: go}
          - {type: forEach, name: each, items: [1, 2, 3], concurrency: 3, onError: collect}
          - {type: tool, name: pay, toolName: refund, parameters: {order: A1, amount: "{{input}}"}}
        edges: [{source: go, target: each}, {source: each, target: pay, port: item}]
        """,
        "all",
    )
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: runFlow, name: all, flow: all}
          - {type: say, name: done, text: Done.}
        edges: [{source: chat, target: all}, {source: all, target: done}]
    """)
    assert [await relay.ask(text) for text in ("Go", "yes", "no", "yes")] == ["1?", "2?", "3?", "Done."]
    assert paid(project) == ["A1 1", "A1 3"]


async def test_an_ok_to_staff_does_not_agree_to_an_earlier_question(project, relay, mock):
    project.tools(TOOLS % "confirm=True")
    person = (
        "  - {type: handover, name: person}\n    edges:\n      - {source: person, target: agent, type: tool}"
    )
    agent = await project.open(AGENT.replace("edges:", person))
    mock.script([refund(), Call("person")])
    await relay.write("A refund, or a person")
    id = (await relay.handover()).id
    await operator.write_to_customer(agent.engine, id, "m1", "I will send a new one instead.", None)
    await operator.hand_back(agent.engine, id, None, None)
    await relay.heard(3)
    await relay.ask("ok")
    assert paid(project) == []
