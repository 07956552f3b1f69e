import re

import pytest
from aiohttp import web

from tests.mock_models import Call, Fail


def boss(tool):
    return f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: aiAgent, name: boss, prompt: "{{{{input}}}}"}}
          - {{name: refund, {tool}}}
        edges:
          - {{source: start, target: boss}}
          - {{source: refund, target: boss, type: tool}}
    """


def caller(settings="flow: refunds", more=""):
    return f"""
        nodes:
          - {{type: trigger, name: start}}
          - {{type: runFlow, name: call, {settings}}}
          - {{type: set, name: after, values: {{after: true}}}}
        edges:
          - {{source: start, target: call}}
          - {{source: call, target: after, {more}}}
    """


def refunds(site):
    return f"""
        description: Refunds an order.
        nodes:
          - {{type: trigger, name: order}}
          - {{type: httpRequest, name: log, method: POST, url: "{site.url}/log/{{{{input.id}}}}"}}
          - {{type: approval, name: ok}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}/pay/{{{{order.id}}}}/{{{{order.sum??5}}}}"}}
        edges:
          - {{source: order, target: log}}
          - {{source: log, target: ok}}
          - {{source: ok, target: pay}}
    """


async def decide(project, run, approved):
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await project.agent.decide(approval["id"], approved)
    return await project.agent.result(run.id)


def paths(site):
    return [arrival.path for arrival in site.received]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_in_an_attached_flow_pauses_the_parent_across_a_restart(
    project, mock, site, approved
):
    project.flow(refunds(site), "refunds")
    mock.script(Call("refund", {"id": 7}), "Told.")
    run = await (await project.open(boss("type: runFlow, flow: refunds"))).invoke("start", "Refund 7")
    assert run.status == "approval"
    schema = mock.requests[0].tools["refund"]
    assert (list(schema["properties"]), schema["required"]) == (["id", "sum"], ["id"])
    assert "Refunds an order." in str(mock.requests[0].body["tools"])
    await project.crash()
    assert (await decide(project, run, approved)).response == "Told."
    assert paths(site) == ["/log/7", "/pay/7/5"][: 1 + approved]
    assert ('"status":200' if approved else "was not done, but rejected") in mock.requests[1].messages[-1][1]
    assert len(mock.requests) == 2


async def test_an_approval_in_an_attached_agent_pauses_the_parent_across_a_restart(project, mock):
    project.tools("""
        @tool(approval=True)
        def pay(amount: int) -> str:
            return f"paid {amount}"
    """)
    mock.script(Call("refund", {"task": "Pay 9"}), Call("pay", {"amount": 9}), "It is paid.", "All done.")
    agent = await project.open(boss('type: aiAgent, prompt: "{{input.task}}", tools: [pay]'))
    run = await agent.invoke("start", "Go")
    assert run.status == "approval"
    await project.crash()
    assert (await decide(project, run, True)).replies == ["All done."]
    assert mock.requests[2].messages[-1] == ("tool", "paid 9")
    assert "It is paid." in mock.requests[3].messages[-1][1]


async def test_the_failure_of_an_attached_agent_reaches_the_parent(project, mock):
    mock.script(Call("refund", {"task": "Pay"}), Fail(400, "no such model"), "Sorry.")
    run = await (await project.open(boss('type: aiAgent, prompt: "{{input.task}}"'))).invoke("start", "Go")
    assert run.response == "Sorry."
    assert "no such model" in mock.requests[2].messages[-1][1]


async def test_an_attached_request_is_validated_and_its_failure_reaches_the_parent(project, mock, site):
    site.answer = lambda request: web.Response(status=404, text="no such order")
    mock.script(Call("refund", {}), Call("refund", {"id": "a/b"}), "Sorry.")
    agent = await project.open(boss(f'type: httpRequest, method: POST, url: "{site.url}/{{{{input.id}}}}"'))
    await agent.invoke("start", "Go")
    assert "'id' is a required property" in mock.requests[1].messages[-1][1]
    assert "404: no such order" in mock.requests[2].messages[-1][1]
    assert paths(site) == ["/a%2Fb"]


async def test_a_called_flow_fails_its_caller_and_a_retry_goes_on_inside_it(project, site):
    site.answer = lambda request: web.Response(status=409 if "pay" in request.path else 200)
    project.flow(refunds(site), "refunds")
    agent = await project.open(caller('flow: refunds, input: {id: "{{input.order}}"}'))
    run = await decide(project, await agent.invoke("start", {"order": 3}), True)
    assert (run.status, run.error["node"], run.error["status"]) == ("failed", "pay", 409)
    site.answer = lambda request: web.Response()
    agent = await project.crash()
    await agent.retry(run.id)
    assert (await agent.result(run.id)).output["after"]
    assert paths(site) == ["/log/3", "/pay/3/5", "/pay/3/5"]


@pytest.mark.parametrize(("port", "is_reached"), [("main", False), ("rejected", True)])
async def test_a_rejection_leaves_from_its_own_port(project, site, port, is_reached):
    project.flow(refunds(site), "refunds")
    agent = await project.open(caller(more=f"port: {port}"))
    run = await decide(project, await agent.invoke("start", {"id": 3}), False)
    assert ("after" in run.output) == is_reached


async def test_a_called_webhook_flow_answers_the_node_and_not_the_outer_caller(project):
    project.flow(
        """
        nodes:
          - {type: webhookTrigger, name: hook}
          - {type: webhookResponse, name: reply, body: {sum: "{{input.a + hook.body.b}}"}}
        edges: [{source: hook, target: reply}]
        """,
        "refunds",
    )
    run = await (await project.open(caller())).invoke("start", {"a": 1, "b": 2})
    assert (run.output, run.reply) == ({"sum": 3, "after": True}, None)


async def test_endless_recursion_is_stopped(project):
    run = await (await project.open(caller("flow: main"))).invoke("start")
    assert run.error["code"] == "too_deep"


async def test_removing_a_called_flow_does_not_break_its_caller(project, site):
    project.flow(refunds(site), "refunds")
    agent = await project.open(caller())
    (project.root / "flows/refunds.yaml").unlink()
    assert (await agent.deploy()).flows == ["main", "refunds"]


@pytest.mark.parametrize(
    ("called", "words"),
    [
        (None, 'There is no flow "refunds"'),
        ("nodes: [{type: trigger, name: a}, {type: trigger, name: b}]", "Write refunds/a or refunds/b."),
        (
            "nodes: [{type: trigger, name: a}, {type: say, name: b, text: x, humanInTheLoop: true}]\n"
            "edges: [{source: a, target: b}]",
            "refunds/b waits for the user",
        ),
    ],
)
def test_the_check_names_a_flow_that_cannot_be_called(project, called, words):
    project.flow(caller())
    if called:
        project.flow(called, "refunds")
    assert words in "\n".join(project.problems())


async def test_an_attached_agent_with_its_callers_history_fails_instead_of_waiting_for_ever(project, mock):
    flow = boss("type: aiAgent, prompt: Help").replace(
        "edges:",
        """  - {type: simpleMemory, name: history}
        edges:
          - {source: history, target: boss, type: memory}
          - {source: history, target: refund, type: memory}""",
    )
    mock.script(Call("refund"), "Sorry.")
    await (await project.open(flow)).invoke("start", "Go")
    assert "same history" in mock.requests[1].messages[-1][1]


def boss_with(*nodes):
    """An agent with these nodes, each written without its braces, as its tools."""
    names = [re.search(r"name: (\w+)", node)[1] for node in nodes]
    return f"""
        nodes: [{{type: trigger, name: start}}, {{type: aiAgent, name: boss, prompt: Go}},
                {", ".join(f"{{{node}}}" for node in nodes)}]
        edges: [{{source: start, target: boss}},
                {", ".join(f"{{source: {name}, target: boss, type: tool}}" for name in names)}]
    """


async def test_tools_whose_names_come_out_the_same_are_all_offered(project, mock, site):
    mock.answer = lambda request: "ok" if site.received else [Call(name) for name in request.tools]
    nodes = (
        f'type: httpRequest, name: {name}, url: "{site.url}/{n}"' for n, name in enumerate(("שלח", "מחק"))
    )
    await (await project.open(boss_with(*nodes))).invoke("start")
    assert sorted(each.path for each in site.received) == ["/0", "/1"]


async def test_a_tool_that_reads_its_whole_input_can_be_given_one(project, mock, site):
    nodes = (
        'type: aiAgent, name: helper, prompt: "{{input}}"',
        f'type: httpRequest, name: send, method: POST, url: "{site.url}", body: "{{{{input}}}}"',
    )
    mock.script([Call("helper", {"message": "Count to three"}), Call("send", {"id": 7})])
    await (await project.open(boss_with(*nodes))).invoke("start")
    assert mock.requests[0].tools["helper"]["required"] == ["message"]
    assert "Count to three" in mock.requests[1].messages[-1][1]
    assert site.received[0].body == b'{"id":7}'


async def test_a_flow_takes_the_fields_that_are_read_behind_its_approval(project, mock, site):
    project.flow(
        f"""
        nodes:
          - {{type: trigger, name: begin}}
          - {{type: approval, name: ok}}
          - {{type: httpRequest, name: pay, method: POST, url: "{site.url}/{{{{input.id}}}}"}}
          - {{type: say, name: paid, text: "{{{{input.status}}}}"}}
        edges: [{{source: begin, target: ok}}, {{source: ok, target: pay}}, {{source: pay, target: paid}}]
        """,
        "refunds",
    )
    await (await project.open(boss_with("type: runFlow, name: refund, flow: refunds"))).invoke("start")
    assert mock.requests[0].tools["refund"]["properties"].keys() - {"message"} == {"id"}
