"""Python tools whose arguments, code or run change under them."""

import asyncio
import sys

import pytest

from tests.mock_models import Call, Fail
from tests.processes import until

AGENT = """
    nodes: [{type: trigger, name: start}, {type: aiAgent, name: agent, prompt: Go, tools: [mail, pay]}]
    edges: [{source: start, target: agent}]
"""
CALLING = """
    nodes: [{type: trigger, name: start}, {type: tool, name: ask, toolName: ask}]
    edges: [{source: start, target: ask}]
"""


async def decide(project, approved):
    [approval] = (await project.api("GET", "/approvals")).json()["items"]
    await project.agent.decide(approval["id"], approved)
    await project.agent.result(approval["runId"])
    return approval


def results(mock):
    return [text for role, text in mock.requests[-1].messages if role == "tool"]


async def test_a_deploy_changes_neither_a_finished_call_nor_a_rejection(project, mock):
    project.tools('@tool\ndef mail(to: str): return "sent"\n@tool(approval=True)\ndef pay(): return "paid"')
    mock.script([Call("mail", {"to": "a"}), Call("pay")])
    agent = await project.open(AGENT)
    await agent.invoke("start")
    project.tools('@tool\ndef mail(address: str): ...\n@tool\ndef pay(): return "paid"')
    await agent.deploy()
    await decide(project, False)
    assert (results(mock)[0], "rejected" in results(mock)[1]) == ("sent", True)


@pytest.mark.parametrize(
    "parameter", ["note: str = None", "id: uuid.UUID = Field(default_factory=uuid.uuid4)"]
)
async def test_the_tool_gets_what_the_operator_saw(project, mock, parameter):
    is_random = "uuid" in parameter
    project.tools(f"""
        import uuid
        from typing import Annotated
        from pydantic import AfterValidator, Field

        @tool
        def mail(): ...

        @tool(approval=True)
        def pay(cents: Annotated[int, AfterValidator(lambda euros: euros * {1 if is_random else 100})], {parameter}):
            return [cents, str({parameter.partition(":")[0]})]
    """)
    mock.script(Call("pay", {"cents": 5}))
    await (await project.open(AGENT)).invoke("start")
    cents, other = (await decide(project, True))["arguments"].values()
    assert results(mock) == [f'[{cents},"{other}"]']


async def test_cancelling_lets_a_tool_finish_its_own_model_call(project, mock):
    project.tools('@tool\nasync def ask(ctx: Context): return [await ctx.llm("One"), await ctx.llm("Two")]')
    cancelled = asyncio.Event()

    async def answer(request):
        return await cancelled.wait() and "ok"

    mock.answer = answer
    agent = await project.open(CALLING)
    run = (await project.api("POST", "/runs", {"trigger": "start"}, wait=False)).json()
    await until(lambda: mock.requests)
    await agent.cancel(run["id"])
    cancelled.set()
    assert (await agent.result(run["id"])).status == "cancelled"
    assert (await agent.trace(run["id"]))["effects"][0]["result"] == ["ok", "ok"]


async def test_a_retry_asks_a_tools_model_again(project, mock):
    project.tools('@tool\nasync def ask(ctx: Context): return await ctx.llm("Hi")')
    mock.script(Fail(401))
    agent = await project.open(CALLING)
    failed = await agent.invoke("start")
    await agent.retry(failed.id)
    assert (failed.error["code"], (await agent.result(failed.id)).output) == ("model_auth", "ok")


async def test_two_nodes_with_one_tool_go_by_their_own_names(project, mock):
    project.tools("@tool\ndef send(channel: str): return channel")
    mock.script([Call("sales"), Call("support")])
    agent = await project.open("""
        nodes:
          - {type: trigger, name: start}
          - {type: aiAgent, name: agent, prompt: Go}
          - {type: tool, name: sales, toolName: send, parameters: {channel: a}}
          - {type: tool, name: support, toolName: send, parameters: {channel: b}}
        edges:
          - {source: start, target: agent}
          - {source: sales, target: agent, type: tool}
          - {source: support, target: agent, type: tool}
    """)
    await agent.invoke("start")
    assert results(mock) == ["a", "b"]


async def test_tools_load_in_a_program_that_has_blocked_an_import(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "blocked", None)
    project.tools('@tool\ndef ask(): return "ok"')
    assert (await (await project.open(CALLING)).invoke("start")).output == "ok"
