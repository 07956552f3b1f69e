import asyncio
import json

import pytest

from headrace import HeadraceError
from tests.mock_models import Call
from tests.processes import until

TOOLS = """
    import json, pathlib
    LEDGER = pathlib.Path(__file__).parent.parent / "ledger"

    def note(*entry):
        with LEDGER.open("a") as file:
            print(json.dumps(entry), file=file)
        return entry

    @tool
    def mail(to: str):
        return note("mail", to)

    @tool(approval={"when": "amount > 5"})
    def refund(amount: int):
        return note("refund", amount)

    @tool(once_key="{{order}}")
    async def pay(ctx: Context, order: str):
        note("pay", order)
        await asyncio.sleep(3600 if order == "stuck" and len(LEDGER.read_text().splitlines()) == 1 else 0.01)
        return ctx.idempotency_key

    @tool
    def flaky():
        if not (LEDGER.parent / "mended").exists():
            raise OSError("it is broken")

    @on(Event.APPROVAL)
    def asked(event):
        note("asked", event.summary)

    @on(Event.UNCERTAIN)
    def doubted(event):
        note("doubted", event.arguments)
"""
AGENT = """
    nodes:
      - {type: webhookTrigger, name: start}
      - {type: aiAgent, name: agent, prompt: Go, tools: [mail, refund, flaky]}
      - {type: webhookResponse, name: reply, body: "{{agent.response}}"}
    edges: [{source: start, target: agent}, {source: agent, target: reply}]
"""
GATED = """
    nodes:
      - {type: trigger, name: start}
      - {type: approval, name: ok, summary: "Send {{input}}?", expires: EXPIRES}
      - {type: say, name: yes, text: sent}
      - {type: say, name: no, text: rejected}
      - {type: say, name: late, text: expired}
    edges:
      - {source: start, target: ok}
      - {source: ok, target: yes}
      - {source: ok, target: no, port: rejected}
      - {source: ok, target: late, port: expired}
"""
PAYING = """
    nodes: [{type: trigger, name: start}, {type: tool, name: pay, toolName: pay, parameters: {order: "{{input}}"}}]
    edges: [{source: start, target: pay}]
"""


@pytest.fixture
def ledger(project):
    project.tools(TOOLS)
    project.write("ledger", "")

    def entries(*kinds):
        written = map(json.loads, (project.root / "ledger").read_text().splitlines())
        return [value for kind, value in written if kind in kinds]

    return entries


async def pending(project):
    return (await project.api("GET", "/approvals")).json()["items"][::-1]


def decide(project, approval, approved, **more):
    return project.api("POST", f"/approvals/{approval['id']}", {"approved": approved, **more})


async def test_a_mail_and_a_gated_refund_each_happen_once_across_a_restart(project, mock, ledger):
    mock.script([Call("mail", {"to": "a"}), Call("refund", {"amount": 20})])
    mock.answer = lambda request: "Done." if len(request.messages) > 1 else Call("refund", {"amount": 200})
    await project.open(AGENT)
    parked = await project.http.post("/webhook/start")
    assert (parked.status_code, parked.json()["status"], ledger("refund")) == (202, "approval", [])
    agent = await project.crash()
    [approval] = await pending(project)
    assert (approval["arguments"], ledger("asked")) == ({"amount": 20}, ["refund(amount=20)"])
    await decide(project, approval, True)
    await agent.result(parked.json()["runId"])
    assert ledger("mail", "refund") == ["a", 20]
    assert (await project.http.get(parked.json()["resultUrl"])).text == "Done."


async def test_each_approval_is_decided_once_and_on_record(project, mock, ledger):
    mock.script([Call("refund", {"amount": amount}) for amount in (10, 900, 3)])
    agent = await project.open(AGENT)
    run = await agent.invoke("start")
    small, large = await pending(project)
    for method in ("GET", "HEAD"):
        await project.api(method, f"/approvals/{large['id']}", approved=True)
    await decide(project, large, False, by="staff", note="Too much.")
    await decide(project, small, True)
    again = [await decide(project, large, True), await decide(project, small, False)]
    await agent.result(run.id)
    assert ([response.status_code for response in again], ledger("refund")) == ([409, 409], [3, 10])
    assert "rejected it. Too much." in mock.requests[1].messages[-2][1]
    record = (await project.api("GET", f"/approvals/{large['id']}")).json()
    assert (record["status"], record["by"], bool(record["decidedAt"])) == ("rejected", "staff", True)


async def test_two_operators_at_once_make_one_decision(project):
    agent = await project.open(GATED.replace("EXPIRES", "1h"))
    run = await agent.invoke("start", "it")
    [approval] = await pending(project)
    replies = await asyncio.gather(decide(project, approval, False), decide(project, approval, True))
    assert sorted(reply.status_code for reply in replies) == [200, 409]
    assert (approval["summary"], (await agent.result(run.id)).response) == ("Send it?", "rejected")


@pytest.mark.slow
async def test_an_approval_expires_even_while_the_server_is_down(project):
    run = await (await project.open(GATED.replace("EXPIRES", "3"))).invoke("start", "it")
    [approval] = await pending(project)
    await project.close()
    await asyncio.sleep(3)
    agent = await project.open()
    assert (await decide(project, approval, True)).status_code == 409
    assert (await agent.result(run.id)).response == "expired"


async def test_input_behind_an_approval_is_queued_and_keeps_its_order(project):
    agent = await project.open(GATED.replace("EXPIRES", "1h"))
    runs = await asyncio.gather(*(agent.invoke("start", n, session_id="s") for n in range(3)))
    runs.append(await agent.invoke("start", 3, session_id="s"))
    assert [run.status for run in runs] == ["approval", "queued", "queued", "queued"]
    await project.until_runs_in_memory(at_most=0)
    agent = await project.crash()
    await agent.cancel(runs[2].id)
    for number in (0, 1, 3):
        [approval] = await until(lambda: pending(project))
        assert approval["arguments"] == number
        await decide(project, approval, True)
    assert [(await agent.result(run.id)).status for run in runs] == [
        "completed",
        "completed",
        "cancelled",
        "completed",
    ]


async def test_a_parked_agent_lets_go_of_its_history(project, mock, ledger):
    mock.script(Call("refund", {"amount": 20}), "Meanwhile.", "Paid.")
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: "{{input}}", tools: [refund]}
          - {type: simpleMemory, name: history}
        edges: [{source: start, target: agent}, {source: history, target: agent, type: memory}]
    """)
    parked = await agent.invoke("start", "Refund")
    assert (await agent.invoke("start", "Hello")).response == "Meanwhile."
    await decide(project, (await pending(project))[0], True)
    await agent.result(parked.id)
    [history] = (await project.api("GET", "/sessions/default")).json()["items"]
    assert [message["content"][:9] for message in history["messages"]] == [
        *("Hello", "Meanwhile"),
        *("Refund", "", '["refund"', "Paid."),
    ]


async def test_a_once_key_returns_the_stored_result_to_later_runs(project, ledger):
    agent = await project.open(PAYING)
    runs = await asyncio.gather(*(agent.invoke("start", order) for order in "AAAB"))
    runs.append(await (await project.crash()).invoke("start", "A"))
    assert sorted(ledger("pay")) == ["A", "B"]
    assert [run.output == runs[0].output for run in runs] == [True, True, True, False, True]


@pytest.mark.parametrize("happened", [True, False])
async def test_a_cut_off_action_waits_for_a_persons_word(project, ledger, happened):
    await project.open(PAYING)
    run = (await project.api("POST", "/runs", {"trigger": "start", "input": "stuck"}, wait=False)).json()
    await until(lambda: ledger("pay"))
    agent = await project.crash()
    assert (await agent.result(run["id"])).status == "uncertain"
    assert (await agent.invoke("start", "stuck")).status == "uncertain"
    assert (ledger("pay"), ledger("doubted")[0]) == (["stuck"], {"order": "stuck"})
    resolution = {"happened": happened, "result": "by hand"}
    resolved = (await project.api("POST", f"/runs/{run['id']}/resolve", resolution, wait=True)).json()
    assert (resolved["status"], resolved["output"] == "by hand") == ("completed", happened)
    assert len(ledger("pay")) == 1 + (not happened)
    assert (await project.api("POST", f"/runs/{run['id']}/resolve", resolution)).status_code == 409


async def test_a_once_key_that_is_done_stays_done_whatever_a_bystander_is_told(project, ledger):
    await project.open(PAYING)
    first = (await project.api("POST", "/runs", {"trigger": "start", "input": "stuck"}, wait=False)).json()[
        "id"
    ]
    await until(lambda: ledger("pay"))
    agent = await project.crash()
    await agent.result(first)
    bystander = await agent.invoke("start", "stuck")
    await agent.resolve(first, True, "paid")
    await agent.resolve(bystander.id, False)
    assert [(await agent.result(bystander.id)).output, (await agent.invoke("start", "stuck")).output] == [
        "paid"
    ] * 2


async def test_an_unknown_outcome_is_asked_about_even_if_another_branch_has_failed(project, ledger):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: tool, name: pay, toolName: pay, parameters: {order: stuck}, timeout: 1}
          - {type: delay, name: later, duration: 0.5}
          - {type: tool, name: flaky, toolName: flaky}
        edges: [{source: start, target: pay}, {source: start, target: later}, {source: later, target: flaky}]
    """)
    run = await agent.invoke("start")
    assert run.status == "uncertain"
    await agent.resolve(run.id, True)
    assert (await agent.result(run.id)).error["node"] == "flaky"


async def test_a_turn_that_fails_after_acting_does_not_act_again_on_the_next_message(project, ledger):
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: say, name: confirm, text: Sure?, humanInTheLoop: true}
          - {type: tool, name: mail, toolName: mail, parameters: {to: a}}
          - {type: tool, name: flaky, toolName: flaky}
        edges: [{source: start, target: confirm}, {source: confirm, target: mail}, {source: mail, target: flaky}]
    """)
    _, failed, following = [
        await agent.invoke("start", text, session_id="s") for text in ("Hi", "Yes", "Hello?")
    ]
    assert (failed.status, following.response, ledger("mail")) == ("failed", "Sure?", ["a"])
    with pytest.raises(HeadraceError, match="has gone on since"):
        await agent.retry(failed.id)


async def test_a_retry_goes_on_from_the_failed_step(project, mock, ledger):
    mock.script([Call("mail", {"to": "a"}), Call("flaky")])
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go, tools: [mail, flaky]}
          - {type: tool, name: flaky, toolName: flaky}
          - {type: say, name: say, text: "{{agent.response}}"}
        edges: [{source: start, target: agent}, {source: agent, target: flaky}, {source: flaky, target: say}]
    """)
    failed = await agent.invoke("start")
    await agent.retry(failed.id)
    assert (await agent.result(failed.id)).error["message"] == "flaky raised OSError: it is broken"
    project.write("mended", "")
    agent = await project.crash()
    await agent.retry(failed.id)
    assert (await agent.result(failed.id)).response == "ok"
    assert (len(mock.requests), ledger("mail")) == (2, ["a"])
    with pytest.raises(HeadraceError, match="completed"):
        await agent.retry(failed.id)


async def test_a_delay_keeps_its_deadline_across_a_restart_and_can_be_cancelled(project):
    await project.open("""
        nodes: [{type: trigger, name: start}, {type: delay, name: wait, duration: "{{input}}"}]
        edges: [{source: start, target: wait}]
    """)
    short, long = [
        (await project.api("POST", "/runs", {"trigger": "start", "input": duration}, wait=False)).json()["id"]
        for duration in ("400ms", "1h")
    ]
    await project.agent.engine.quiet()
    await project.until_runs_in_memory(at_most=1)
    agent = await project.crash()
    assert (await agent.result(short)).status == "completed"
    assert (await agent.result(long, timeout=0)).status == "running"
    await agent.cancel(long)
    assert (await agent.result(long)).status == "cancelled"


@pytest.mark.parametrize("budget", ["modelCalls: 2", "tokens: 20", "usd: 5"])
async def test_a_budget_holds_across_restarts(project, mock, budget):
    flow = f"""
        budget: {{{budget}, per: 1h}}
        nodes: [{{type: trigger, name: start}}, {{type: chatModel, name: ask, prompt: Hi}}]
        edges: [{{source: start, target: ask}}]
    """
    await project.open(flow)
    runs = [await (await project.crash()).invoke("start") for _ in range(3)]
    assert runs[-1].error["code"] == "budget_exceeded"
    assert len(mock.requests) == (1 if "usd" in budget else 2)
    [usage] = (await project.api("GET", "/usage")).json()["items"]
    assert (usage["runs"], usage["tokens"]) == (3, 15 * len(mock.requests))
