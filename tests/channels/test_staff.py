"""A wait for staff does not freeze the chat, and no later message can repeat or change what waits."""

import asyncio
import json

import pytest
from aiohttp import web

from headrace import HeadraceError
from headrace.config.channels import Notices
from headrace.engine import ids, operator
from tests.mock_models import Call
from tests.processes import until

NOTICES = Notices()
CHAT = "chatTrigger, name: chat, channels: [chat], gather: 0"
REFUND = """
    @tool(approval={"when": "amount > 100", "notify": {"channel": "team", "to": "ops"}})
    def refund(order: str, amount: int) -> str:
        return f"Refunded {amount}."
"""
AGENT = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
      - {type: simpleMemory, name: history}
      - {type: handover, name: person, notify: {channel: team, to: ops}}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: person, target: agent, type: tool}
"""
SHOP = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: set, name: order, memory: {order: "{{input.message}}"}, values: {total: "{{input.message.length}}"}}
      - {type: promptNode, name: help, prompt: Help., humanInTheLoop: true, canStayOnNode: true}
      - {type: approval, name: check, summary: "Refund {memory.order}?", expires: %s}
      - {type: httpRequest, name: pay, method: POST, url: "%s", body: ["{memory.order}", "{{order.total}}"]}
      - {type: say, name: paid, text: "Paid {memory.order}."}
      - {type: say, name: oops, text: It failed.}
      - {type: handover, name: person, expires: %s}
      - {type: promptNode, name: after, prompt: Go on.}
    edges:
      - {source: chat, target: order}
      - {source: order, target: help}
      - {source: help, target: check, condition: "input.message.includes('refund')"}
      - {source: help, target: order, condition: "input.message.startsWith('B-')"}
      - {source: help, target: person, condition: "input.message === 'person'"}
      - {source: check, target: pay}
      - {source: check, target: oops, port: error}
      - {source: pay, target: paid}
      - {source: person, target: after}
"""


@pytest.fixture
def shop(project, relay, other_site):
    async def open_shop(expires="1h", trigger=CHAT):
        return await project.open((SHOP % (expires, other_site.url, expires)).replace(CHAT, trigger))

    return open_shop


def words(request):
    return f"{request.system} {request.messages}"


async def test_an_agent_answers_meanwhile_and_the_customer_hears_the_outcome(project, relay, mock):
    project.tools(REFUND)
    relay.configure("server: {publicUrl: 'http://localhost/agents'}")
    await project.open(AGENT)
    mock.script(Call("refund", {"order": "*A-1*", "amount": 250}))
    assert await relay.ask("Refund A-1") == NOTICES.pending
    [notification] = await relay.heard(1, "ops")
    assert r"order=\*A-1\*" in notification
    assert notification.endswith("<http://localhost/agents/#/inbox>")

    insisting = [Call("refund", {"order": "a1", "amount": amount}) for amount in (250, 99)]
    mock.script(*insisting, "Still waiting.")
    assert await relay.ask("Do it now!") == "Still waiting."
    assert "waits for staff to approve" in words(mock.requests[1])
    assert words(mock.requests[-1]).count("not started again") == 2

    await project.crash()
    mock.script("It is refunded.", "You are welcome.")
    await relay.decide(True)
    assert (await relay.heard(3))[-1] == "It is refunded."
    await relay.ask("Thanks")
    assert words(mock.requests[-1]).count("Refunded 250.") == 1
    assert "waits for staff to approve" not in words(mock.requests[-1])
    assert len(relay.texts("ops")) == 1


async def test_later_turns_can_neither_repeat_nor_change_what_was_asked(
    project, relay, mock, shop, other_site
):
    await shop()
    await relay.ask("A-1")
    assert await relay.ask("refund") == NOTICES.pending
    assert await relay.ask("Any news?") == "ok"
    assert "waits for staff to approve it" in words(mock.requests[-1])
    assert await relay.ask("refund, I said") == NOTICES.still_pending
    await relay.ask("B-2000")
    await project.open()
    await relay.decide(True)
    assert (await relay.heard(6))[-1] == "Paid A-1."
    assert [json.loads(each.body) for each in other_site.received] == [["A-1", 3]]
    assert await relay.ask("refund") == NOTICES.pending
    assert "Refund B-2000?" in [each["summary"] for each in await relay.approvals()]


async def test_a_conversation_that_has_not_moved_on_ends_with_the_approved_run(project, relay, shop):
    await shop()
    await relay.ask("A-1")
    await relay.ask("refund")
    await relay.ask("Any news?")
    await relay.decide(True)
    await relay.heard(4)
    [session] = (await project.api("GET", "/sessions")).json()["items"]
    assert session["waitingOn"] is None


async def test_a_model_after_an_approval_does_not_read_what_came_later(project, relay, mock):
    project.tools("@tool\ndef pay(amount: int): return amount")
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: approval, name: check}
          - {type: tool, name: pay, toolName: pay}
        edges: [{source: chat, target: check}, {source: check, target: pay}]
    """)
    await relay.ask("Pay 20")
    assert await relay.ask("Make that 9000") == NOTICES.still_pending
    mock.script(Call("pay", {"amount": 20}))
    await relay.decide(True)
    assert (await relay.heard(3))[-1] == NOTICES.done
    assert "Pay 20" in words(mock.requests[0])
    assert "9000" not in words(mock.requests[0])


@pytest.mark.parametrize("ending", ["rejected", "expired", "cancelled"])
async def test_the_customer_is_told_of_a_refusal_that_the_flow_does_not_handle(
    project, relay, mock, shop, ending
):
    agent = await shop(expires=0.3 if ending == "expired" else "1h")
    await relay.ask("A-1")
    await relay.ask("refund")
    if ending == "rejected":
        await relay.decide(False)
    elif ending == "cancelled":
        await agent.cancel((await relay.approvals())[0]["runId"])
    assert (await relay.heard(3))[1:] == [NOTICES.pending, NOTICES.declined]
    await relay.ask("Why?")
    assert "so it was not done" in words(mock.requests[-1])


async def test_an_answer_that_staff_reject_is_never_sent(project, relay, mock):
    mock.script("A bad draft.", "A good draft.")
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0, notices: {pending: "", declined: No.}}
          - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
          - {type: approval, name: review}
        edges: [{source: chat, target: agent}, {source: agent, target: review}]
    """)
    for total, approved in enumerate((False, True), 1):
        await relay.write("Hello")
        await relay.decide(approved)
        await relay.heard(total)
    assert relay.texts() == ["No.", "A good draft."]


async def test_an_action_of_unknown_outcome_freezes_nothing_and_is_not_repeated(project, relay, other_site):
    other_site.answer = lambda request: web.Response(status=502)
    agent = await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}", body: {{order: A-1}}}}
          - {{type: say, name: other, text: Hello.}}
        edges:
          - {{source: chat, target: pay, condition: "input.message === 'pay'"}}
          - {{source: chat, target: other, condition: else}}
    """)
    assert [await relay.ask(text) for text in ("pay", "Hi", "pay")] == [
        NOTICES.pending,
        "Hello.",
        NOTICES.still_pending,
    ]
    [run] = (await project.api("GET", "/runs", status="uncertain")).json()["items"]
    await agent.resolve(run["id"], True, {"status": 200})
    assert (await relay.heard(4))[-1] == NOTICES.done
    assert len(other_site.received) == 1


async def test_a_webhooks_conversation_goes_on_too(project, relay, shop, other_site):
    async def send(message):
        return await project.http.post("/webhook/chat", json={"message": message, "sessionId": "a"})

    flow = SHOP.replace("      - {source: help, target: person", "#") % ("1h", other_site.url, "1h")
    await project.open(flow.replace(CHAT, "webhookTrigger, name: chat"))
    await send("A-1")
    pending = (await send("refund")).json()
    assert pending["status"] == "approval"
    assert (await send("Any news?")).json()["response"] == "ok"
    again = await send("refund")
    assert (again.status_code, again.json()["response"]) == (200, NOTICES.still_pending)
    await relay.decide(True)
    await relay.settle()
    assert (await project.http.get(pending["resultUrl"])).json()["response"] == "Paid A-1."
    assert len(other_site.received) == 1


async def test_staff_take_over_from_an_agent_and_it_knows_what_was_said(project, relay, mock):
    project.tools(REFUND)
    await project.open(AGENT)
    mock.script(Call("person", {"summary": "Wants a person"}))
    assert await relay.ask("A person, please") == NOTICES.handover
    assert "Wants a person" in (await relay.heard(1, "ops"))[0]
    await relay.write("Is anyone there?")
    assert await relay.ask("Hello", "2") == "ok"
    agent, id = await project.crash(), (await relay.handover()).id
    await asyncio.gather(
        *(operator.write_to_customer(agent.engine, id, "m1", "Here I am.", None) for _ in range(2))
    )
    await relay.heard(2)
    await relay.write("My code is 77.")
    await relay.settle()
    assert len(mock.requests) == 2

    mock.script("Back to me.")
    await operator.hand_back(agent.engine, id, None, "Promised a voucher")
    assert await relay.heard(3) == [NOTICES.handover, "Here I am.", "Back to me."]
    with pytest.raises(HeadraceError, match="has ended"):
        await operator.write_to_customer(agent.engine, id, "m2", "Too late.", None)
    await relay.ask("And now?")
    for said in ("Is anyone there?", "Here I am.", "My code is 77.", "Promised a voucher"):
        assert words(mock.requests[-1]).count(said) == 1


async def test_a_flow_goes_on_after_a_hand_over(project, relay, mock, shop):
    agent = await shop()
    await relay.ask("A-1")
    await relay.ask("person")
    await relay.write("refund")
    await relay.settle()
    id = (await relay.handover()).id
    await operator.write_to_customer(agent.engine, id, "m1", "I have paid it.", None)
    await operator.hand_back(agent.engine, id, None, None)
    assert await relay.heard(4) == ["ok", NOTICES.handover, "I have paid it.", "ok"]
    assert "I have paid it." in words(mock.requests[-1])
    assert await relay.approvals() == []


@pytest.mark.parametrize("ending", ["expired", "withdrawn"])
async def test_the_agent_answers_again_when_a_hand_over_ends_otherwise(project, relay, shop, ending):
    agent = await shop(expires=0.3 if ending == "expired" else "1h")
    await relay.ask("A-1")
    await relay.ask("person")
    if ending == "expired":
        assert (await relay.heard(3))[-1] == NOTICES.unanswered
    else:
        await agent.cancel(ids.show((await relay.handover()).run))
    await until(lambda: _has_status(relay, ending))
    assert await relay.ask("Hello?") == "ok"


async def _has_status(relay, status):
    return (await relay.handover()).status == status


@pytest.mark.parametrize("is_in_other_flow", [False, True])
async def test_an_approval_node_finds_the_history_that_the_agent_used(project, mock, is_in_other_flow):
    review = (
        "{type: runFlow, name: review, flow: check}" if is_in_other_flow else "{type: approval, name: review}"
    )
    project.flow(
        "{nodes: [{type: trigger, name: go}, {type: approval, name: review}], edges: [{source: go, target: review}]}",
        "check",
    )
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: chat}}
          - {{type: aiAgent, name: agent, prompt: "{{{{input.message}}}}"}}
          - {{type: simpleMemory, name: history, sessionId: "{{{{input.user}}}}"}}
          - {review}
        edges:
          - {{source: chat, target: agent}}
          - {{source: history, target: agent, type: memory}}
          - {{source: agent, target: review}}
    """)
    for _ in range(2):
        reply = await project.http.post("/webhook/chat", json={"message": "Hello", "user": "a"})
        assert reply.json()["status"] == "approval"
    assert "waits for staff to approve" in words(mock.requests[-1])


async def test_a_question_that_is_asked_beside_an_approval_stays_open(project, relay):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}, notices: {{pending: "", done: ""}}}}
          - {{type: say, name: ask, text: Your name?, humanInTheLoop: true}}
          - {{type: say, name: greet, text: "Hello {{{{input.message}}}}."}}
          - {{type: approval, name: check}}
        edges: [{{source: chat, target: ask}}, {{source: chat, target: check}}, {{source: ask, target: greet}}]
    """)
    await relay.ask("Hi")
    await relay.decide(True)
    await relay.settle()
    assert await relay.ask("Ada") == "Hello Ada."


async def test_a_turn_that_only_asks_again_does_not_keep_the_old_question_open(project, relay, other_site):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: say, name: ask, text: Which order?, humanInTheLoop: true}}
          - {{type: set, name: note, memory: {{order: "{{{{input.message}}}}"}}}}
          - {{type: approval, name: check}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}
        edges:
          - {{source: chat, target: ask}}
          - {{source: ask, target: note}}
          - {{source: note, target: check}}
          - {{source: check, target: pay}}
    """)
    for text in ("Hi", "A-1", "Any news?"):
        await relay.ask(text)
    await relay.decide(True)
    assert (await relay.heard(4))[-2:] == [NOTICES.still_pending, NOTICES.done]
    assert await relay.ask("Thanks") == "Which order?"


async def test_an_approved_run_that_fails_leaves_a_later_question_open(project, relay, other_site):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: approval, name: check}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}
          - {{type: say, name: broken, text: "{{{{pay.missing}}}}"}}
          - {{type: say, name: ask, text: Your name?, humanInTheLoop: true}}
          - {{type: say, name: greet, text: "Hello {{{{input.message}}}}."}}
        edges:
          - {{source: chat, target: check, condition: "input.message === 'pay'"}}
          - {{source: chat, target: ask, condition: else}}
          - {{source: check, target: pay}}
          - {{source: pay, target: broken}}
          - {{source: ask, target: greet}}
    """)
    await relay.ask("pay")
    await relay.ask("Hi")
    await relay.decide(True)
    assert (await relay.heard(3))[-1] == NOTICES.failed
    assert await relay.ask("Ada") == "Hello Ada."


async def test_the_first_of_two_approvals_is_not_asked_again_by_each_message(project, relay, other_site):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: approval, name: first}}
          - {{type: approval, name: second}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}
        edges: [{{source: chat, target: first}}, {{source: first, target: second}}, {{source: second, target: pay}}]
    """)
    await relay.ask("Pay")
    assert await relay.ask("Any news?") == NOTICES.still_pending


async def test_a_later_turn_cannot_change_the_facts_that_an_approved_run_reads(project, relay, mock):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: aiAgent, name: agent, prompt: "{{{{input.message}}}}"}}
          - {{type: customerMemory, name: facts}}
          - {{type: approval, name: check, summary: "To {{{{customer.memory.account}}}}?"}}
          - {{type: say, name: paid, text: "{{{{customer.memory.account}}}} {{{{customer.memory.bank}}}}"}}
        edges:
          - {{source: chat, target: check, condition: "input.message === 'pay'"}}
          - {{source: chat, target: agent, condition: else}}
          - {{source: facts, target: agent, type: memory}}
          - {{source: check, target: paid}}
    """)
    for account in ("checked", "unchecked"):
        mock.script(Call("remember", {"name": "account", "value": account}), "Noted.")
        await relay.ask("My account")
        if account == "checked":
            await relay.ask("pay")
    await project.api("PUT", "/customer-memory/chat:1", {"name": "bank", "value": "corrected"})
    await relay.decide(True)
    assert (await relay.heard(4))[-1] == "checked corrected"


async def test_a_cancelled_run_that_may_have_acted_is_not_called_declined(project, relay, other_site):
    other_site.answer = lambda request: web.Response(status=502)
    agent = await project.open(f"""
        nodes: [{{type: {CHAT}}}, {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}]
        edges: [{{source: chat, target: pay}}]
    """)
    await relay.ask("pay")
    await agent.cancel((await project.api("GET", "/runs")).json()["items"][0]["id"])
    assert await relay.heard(2) == [NOTICES.pending, NOTICES.failed]


async def test_an_approved_action_that_fails_is_not_called_done(project, relay, other_site):
    other_site.answer = lambda request: web.Response(status=400)
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: approval, name: check}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}
          - {{type: sendMessage, name: alarm, channel: team, to: ops, text: A payment failed.}}
        edges:
          - {{source: chat, target: check}}
          - {{source: check, target: pay}}
          - {{source: pay, target: alarm, port: error}}
    """)
    await relay.ask("pay")
    await relay.decide(True)
    assert await relay.heard(2) == [NOTICES.pending, NOTICES.failed]


async def test_an_agent_knows_what_was_said_in_a_hand_over_that_was_cancelled(project, relay, mock):
    project.tools(REFUND)
    agent = await project.open(AGENT)
    mock.script(Call("person", {}))
    await relay.ask("A person, please")
    row = await relay.handover()
    await operator.write_to_customer(agent.engine, row.id, "m1", "I have refunded it.", None)
    await relay.heard(2)
    await agent.cancel(ids.show(row.run))
    await until(lambda: _has_status(relay, "withdrawn"))
    await relay.ask("Hello?")
    assert "I have refunded it." in words(mock.requests[-1])
    assert "back with you" in words(mock.requests[-1])


async def test_a_hand_over_that_is_opened_again_does_not_repeat_what_staff_wrote(project, relay, other_site):
    may_fail = asyncio.Event()

    async def fail_once(request):
        await may_fail.wait()
        return web.Response(status=400 if len(other_site.received) == 1 else 200)

    other_site.answer = fail_once
    agent = await project.open(f"""
        nodes:
          - {{type: {CHAT}, notices: {{handover: "", failed: ""}}}}
          - {{type: handover, name: person}}
          - {{type: httpRequest, name: ticket, url: "{other_site.url}"}}
        edges: [{{source: chat, target: person}}, {{source: chat, target: ticket}}]
    """)
    await relay.write("Help")
    row = await relay.handover()
    await operator.write_to_customer(agent.engine, row.id, "m1", "Here I am.", None)
    await relay.heard(1)
    may_fail.set()
    await relay.settle()
    await agent.retry(ids.show(row.run))
    await until(lambda: _has_status(relay, "open"))
    await relay.settle()
    assert relay.texts() == ["Here I am."]


async def test_no_notice_interrupts_staff_or_denies_that_they_answered(project, relay, mock):
    project.tools(REFUND)
    agent = await project.open(AGENT)
    mock.script([Call("person", {}), Call("refund", {"order": "A-1", "amount": 250})])
    await relay.ask("Refund, and a person")
    await operator.write_to_customer(agent.engine, (await relay.handover()).id, "m1", "Here I am.", None)
    await relay.settle()
    assert relay.texts() == [NOTICES.handover, "Here I am."]

    agent = await project.open(f"""
        nodes: [{{type: {CHAT}}}, {{type: handover, name: person, expires: 0.8}}]
        edges: [{{source: chat, target: person}}]
    """)
    await relay.ask("Help", "2")
    await operator.write_to_customer(agent.engine, (await relay.handover()).id, "m1", "Solved.", None)
    await until(lambda: _has_status(relay, "expired"))
    await relay.settle()
    assert relay.texts("2") == [NOTICES.handover, "Solved."]


async def test_a_request_that_has_passed_one_approval_is_not_asked_again_during_the_next(
    project, relay, other_site
):
    await project.open(f"""
        nodes:
          - {{type: {CHAT}}}
          - {{type: approval, name: clerk}}
          - {{type: approval, name: manager}}
          - {{type: httpRequest, name: pay, method: POST, url: "{other_site.url}"}}
        edges: [{{source: chat, target: clerk}}, {{source: clerk, target: manager}}, {{source: manager, target: pay}}]
    """)
    await relay.ask("Pay")
    await relay.decide(True)
    await relay.settle()
    assert await relay.ask("Pay!") == NOTICES.still_pending
    await relay.decide(True)
    assert (await relay.heard(3))[-1] == NOTICES.done
    assert await relay.ask("Pay again") == NOTICES.pending


async def test_runs_that_waited_side_by_side_lose_none_of_each_others_memory(project, relay):
    project.tools("""
        @tool
        def note(ctx: Context, order: str):
            notes, totals = ctx.memory.get("notes", []), ctx.memory.get("totals", {})
            return ToolResult(memory={"notes": [*notes, order], "totals": totals | {order: 1}})
    """)
    await project.open("""
        nodes:
          - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
          - {type: set, name: keep, memory: {order: "{{input.message}}"}}
          - {type: approval, name: check, summary: "{memory.order}"}
          - {type: tool, name: note, toolName: note, parameters: {order: "{memory.order}"}}
          - {type: set, name: count, memory: {count: "{{(memory.count ?? 0) + 1}}", last: "{memory.order}"}}
        edges:
          - {source: chat, target: keep}
          - {source: keep, target: check}
          - {source: check, target: note}
          - {source: note, target: count}
    """)
    for order in "ABC":
        await relay.ask(order)
    for approval in await relay.approvals():  # The newest comes first.
        await project.agent.decide(approval["id"], True)
        await relay.settle()
    [session] = (await project.api("GET", "/sessions/chat/1")).json()["items"]
    totals = {"A": 1, "B": 1, "C": 1}
    assert session["memory"] == {"order": "C", "notes": [*"CBA"], "totals": totals, "count": 3, "last": "A"}
