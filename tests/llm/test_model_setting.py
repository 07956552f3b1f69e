"""Where a node's model and its token limit come from."""

import json

import pytest

from headrace.importers import import_text, writing
from headrace.project.folder import Project
from tests.importers.test_machinaos import workflow
from tests.llm import flows
from tests.mock_models import Call


@pytest.mark.parametrize("flow", [flows.agent, flows.chat_model, flows.conversation])
@pytest.mark.parametrize(("setting", "value"), [("${env.MODEL}", "mock:big"), ("mock:${env.MODEL}", "big")])
async def test_on_a_node(project, mock, monkeypatch, flow, setting, value):
    monkeypatch.setenv("MODEL", value)
    await project.open(flow(f'model: "{setting}"'))
    trace = await flows.trace_of(project, await flows.say(project, "Hi"))
    assert (project.problems(), mock.requests[0].body["model"]) == ([], "big")
    assert trace["effects"][0]["name"] == "mock:big"


@pytest.mark.parametrize("value", ["gpt-4o", "openai:gpt-4o"])
async def test_on_a_providers_own_node_and_on_the_project(project, mock, monkeypatch, value):
    monkeypatch.setenv("MODEL", value)
    provider = f'{{baseUrl: "{mock.url}", apiKey: "${{env.MODEL}}"}}'
    project.write("headrace.yaml", f'model: "${{env.MODEL}}"\nproviders: {{openai: {provider}}}')
    for flow in (flows.routing(), flows.chat_model('model: "${env.MODEL}"').replace("chatM", "openaiChatM")):
        await project.open(flow)
        await flows.say(project, "Hi")
    assert [request.body["model"] for request in mock.requests] == ["gpt-4o"] * 2


async def test_an_unset_variable_is_named(project, mock):
    agent = await project.open(flows.agent('model: "${env.NOT_SET}"'))
    run = await agent.invoke("hook", {"user": "alex", "message": "Hi"})
    assert "NOT_SET is not set" in run.error["message"] and "NOT_SET is not set" in project.problems()[0]


async def test_text_from_a_run_reads_no_variable(project, mock, monkeypatch):
    monkeypatch.setenv("PRIVATE", "not for the model")
    project.tools("@tool\nasync def ask(model: str, ctx: Context): return await ctx.llm('Hi', model=model)")
    mock.script(Call("ask", {"model": "mock:${env.PRIVATE}"}))
    await project.open(flows.agent("tools: [ask]"))
    await flows.say(project, "Hi")
    assert mock.requests[1].body["model"] == "${env.PRIVATE}"


@pytest.mark.parametrize(("given", "limit"), [({}, 1000), ({"maxTokens": 4000}, 4000)])
async def test_an_imported_machinaos_agent_keeps_its_token_limit(project, mock, given, limit):
    nodes = [
        ("go", "start", {}),
        ("bot", "aiAgent", {"prompt": "Hi", **given}),
        ("llm", "openaiChatModel", {}),
    ]
    exported = workflow(nodes, [("go", "bot", "main"), ("llm", "bot", "model")])
    writing.write(import_text("main.json", json.dumps(exported), Project(project.root)), overwrite=True)
    await (await project.open()).invoke("go")
    assert mock.requests[0].body["max_tokens"] == limit
