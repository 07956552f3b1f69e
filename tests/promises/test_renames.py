"""What is stored about a flow or node follows it when it is renamed."""

import json

import pytest

from tests.promises.shop import CHAT, REFUND, insisting, paid, say, with_refund_tool


def rename_file(project, old, new):
    (project.root / f"flows/{old}.yaml").rename(project.root / f"flows/{new}.yaml")


def oven(site, guard="limits", action="send", most=250, path="oven"):
    return f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: guard, name: {guard}, value: "{{{{input}}}}", min: 150, max: {most}, maxChange: 10}}
          - {{type: httpRequest, name: {action}, method: POST, url: "{site.url}/{path}", body: "{{{{{guard}.value}}}}"}}
        edges: [{{source: go, target: {guard}}}, {{source: {guard}, target: {action}}}]
    """


@pytest.mark.parametrize(
    ("file", "changes"),
    [
        ("main", {"guard": "range"}),
        ("main", {"guard": "range", "most": 260}),
        ("main", {"guard": "range", "action": "post"}),
        ("kiln", {}),
        ("kiln", {"guard": "range"}),
    ],
)
async def test_a_renamed_guard_keeps_its_history(project, site, file, changes):
    agent = await project.open(oven(site))
    await agent.invoke("go", 160)
    project.flow(oven(site, **changes))
    rename_file(project, "main", file)
    await agent.deploy()
    await agent.invoke("go", 245)
    agent = await project.open()
    for value in (245, 170):
        await agent.invoke("go", value)
    assert [json.loads(arrival.body) for arrival in site.received] == [160, 170]


async def test_another_machines_guard_does_not_inherit_a_history(project, site):
    agent = await project.open(oven(site))
    await agent.invoke("go", 160)
    project.flow(oven(site, guard="second", action="post", path="other"))
    await agent.deploy()
    await agent.invoke("go", 245)
    assert [arrival.path for arrival in site.received] == ["/oven", "/other"]


async def test_a_renamed_flow_keeps_its_histories_even_if_it_was_gone_for_a_deploy(project, mock, site):
    with_refund_tool(project, site)
    mock.answer = insisting
    agent = await project.open(CHAT)
    await say(project, "ann", "My name is Ann")
    (project.root / "flows/main.yaml").unlink()
    await agent.deploy()
    project.flow(CHAT, "support")
    await agent.deploy()
    project.flow(CHAT.replace("name: chat}", "name: chat, path: other}"), "main")
    await agent.deploy()

    await say(project, "ann", "Who am I?")
    assert mock.requests[-1].messages[0] == ("user", "My name is Ann")
    await project.http.post("/webhook/other", json={"user": "ann", "message": "Who am I?"})
    assert len(mock.requests[-1].messages) == 1
    [history] = (await project.api("GET", "/sessions/ann", flow="support")).json()["items"]
    assert (history["flow"], len(history["messages"])) == ("support", 4)


async def test_a_waiting_conversation_its_variables_and_its_once_keys_survive_renames(project, site):
    def flow(start, ask, pay):
        return f"""
            nodes:
              - {{type: trigger, name: {start}}}
              - type: function
                name: count
                code: "flow.set('n', (flow.get('n') ?? 0) + 1); return {{n: flow.get('n')}};"
              - {{type: say, name: {ask}, text: Which order, humanInTheLoop: true}}
              - type: httpRequest
                name: {pay}
                method: POST
                url: "{site.url}"
                onceKey: "{{{{input}}}}"
                body: {{order: "{{{{input}}}}"}}
              - {{type: set, name: done, values: {{asked: "{{{{{ask}.response}}}}", n: "{{{{count.n}}}}"}}}}
            edges:
              - {{source: {start}, target: count}}
              - {{source: count, target: {ask}}}
              - {{source: {ask}, target: {pay}}}
              - {{source: {pay}, target: done}}
        """

    agent = await project.open(flow("go", "ask", "pay"))
    for input in ("Hi", "A1", "Hi"):
        await agent.invoke("go", input, session_id="ann")
    project.flow(flow("start", "ask", "pay"))
    rename_file(project, "main", "refunds")
    await agent.deploy()
    project.flow(flow("start", "question", "refund"), "refunds")
    await agent.deploy()
    resumed = await agent.invoke("start", "A1", session_id="ann")
    assert (resumed.output["asked"], paid(site)) == ("Which order", ["A1"])
    await agent.invoke("start", "Hi", session_id="ann")
    assert (await agent.invoke("start", "B2", session_id="ann")).output["n"] == 3


async def test_nodes_that_mention_each_other_can_be_renamed_at_once(project, site):
    def flow(start, guard, pay):
        return f"""
            nodes:
              - {{type: trigger, name: {start}}}
              - {{type: guard, name: {guard}, value: "{{{{{start}.amount}}}}", maxChange: 10}}
              - type: httpRequest
                name: {pay}
                method: POST
                url: "{site.url}"
                onceKey: "{{{{{start}.order}}}}"
                body: {{order: "{{{{{start}.order}}}}", amount: "{{{{{guard}.value}}}}"}}
            edges: [{{source: {start}, target: {guard}}}, {{source: {guard}, target: {pay}}}]
        """

    agent = await project.open(flow("trigger", "guard", "httpRequest"))
    await agent.invoke("trigger", {"order": "A1", "amount": 20})
    project.flow(flow("order", "limits", "pay"))
    rename_file(project, "main", "payments")
    await agent.deploy()
    for order, amount in (("A1", 20), ("B2", 900), ("C3", 25)):
        await agent.invoke("order", {"order": order, "amount": amount})
    assert paid(site) == ["A1", "C3"]


@pytest.mark.parametrize(("path", "payments"), [("/pay", 1), ("/cancel", 2)])
async def test_a_renamed_tool_keeps_its_once_keys_and_another_tool_does_not_get_them(
    project, site, path, payments
):
    tool = REFUND.replace("BANK", site.url).replace("OPTIONS", 'once_key="{{order}}"')
    changed = tool.replace("/pay", path)
    for name, code in (("refund", tool), ("pay_back", changed), ("repay", changed)):
        project.tools(code.replace("refund", name))
        agent = await project.open(f"""
            nodes:
              - {{type: trigger, name: go}}
              - {{type: tool, name: pay, toolName: {name}, parameters: {{order: A1, amount: 20, reason: late}}}}
            edges: [{{source: go, target: pay}}]
        """)
        await agent.deploy()
        assert (await agent.invoke("go")).status == "completed"
    assert len(site.received) == payments


async def test_a_renamed_tool_that_has_a_set_in_its_code_keeps_its_once_keys_in_a_new_process(
    project, site, monkeypatch
):
    tool = REFUND.replace("BANK", site.url).replace("OPTIONS", 'once_key="{{order}}"')
    tool = tool.replace("request =", 'assert order in {"A1", "B2", "C3", "D4", "E5"}\n        request =')
    for seed, name in enumerate(("refund", "pay_back")):
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        project.tools(tool.replace("refund", name))
        project.flow(paying_with(name))
        server = await project.serve()
        assert (await server.http.post("/webhook/go")).is_success
        await server.kill()
    assert paid(site) == ["A1"]


async def test_a_tool_with_another_keyword_default_is_another_tool(project, site):
    tool = REFUND.replace("BANK", site.url).replace("OPTIONS", 'once_key="{{order}}"')
    for name in ("refund", "cancel"):
        project.tools(tool.replace('reason: str = ""', '*, reason: str = "refund"').replace("refund", name))
        agent = await project.open(paying_with(name))
        await agent.deploy()
        await agent.invoke("go")
    assert paid(site) == ["A1", "A1"]


def paying_with(tool):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: go}}
          - {{type: tool, name: pay, toolName: {tool}, parameters: {{order: A1, amount: 20, reason: late}}}}
        edges: [{{source: go, target: pay}}]
    """
