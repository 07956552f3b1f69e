"""The doctor tries each model as its nodes would call it."""

import json

import pytest
from aiohttp import web

from headrace import HeadraceError
from tests.mock_models import Answer, Call, Fail
from tests.ports import free_port

pytestmark = pytest.mark.slow
KEY = "sk-a-key-that-must-stay-secret"


def capable(request):
    last = str(request.messages[-1][1])
    if "742" in last:
        return "It is 742."
    if request.tools:
        return Call("get_door_code", {"city": "Paris"})
    return '{"city": "Paris"}' if "JSON" in last else "one two"


def with_node(project, node, edge=""):
    project.tools("@tool\ndef look_up(order: str) -> str:\n    return order")
    project.flow(f"""
        nodes: [{{type: trigger, name: start}}, {{name: ask, {node}}}]
        edges: [{{source: start, target: ask{edge}}}]
    """)


def statuses(findings):
    return {check: each.status for (_, check), each in findings.items()}


@pytest.mark.parametrize(("kind", "path"), [("openai", "/v1"), ("anthropic", ""), ("gemini", "")])
async def test_a_capable_model_passes_in_each_wire_format(project, mock, doctor, kind, path):
    provider = {"kind": kind, "baseUrl": mock.url + path, "apiKey": KEY}
    project.write("headrace.yaml", json.dumps({"model": "own:test", "providers": {"own": provider}}))
    mock.answer = capable
    assert statuses(await doctor()) == dict.fromkeys(["answer", "tool call", "schema", "stream"], "ok")
    assert not (project.root / ".headrace").exists()


async def test_each_of_a_fallback_list_is_tried_with_the_nodes_parameters(project, mock, doctor):
    with_node(project, "type: aiAgent, prompt: Hi, model: [mock:up, mock:down], extraBody: {seed: 7}")
    mock.answer = lambda request: Fail(404) if request.body["model"] == "down" else capable(request)
    findings = await doctor("main/ask")
    assert [key for key, each in findings.items() if each.status != "ok"] == [("mock:down", "answer")]
    assert len(findings) == 5
    assert {request.body["seed"] for request in mock.requests} == {7}


@pytest.mark.parametrize(
    ("node", "edge", "faults"),
    [
        ("type: aiAgent, prompt: Hi", "", []),
        ("type: aiAgent, prompt: Hi, tools: [look_up]", "", ["tool call"]),
        ("type: aiAgent, prompt: Hi, outputSchema: {type: object}", "", ["schema"]),
        ("type: chatModel, prompt: Hi, responseFormat: json_object", "", ["JSON mode"]),
        ("type: tool, toolName: look_up", "", ["forced tool call"]),
        ("type: tool, toolName: look_up, parameters: {order: A}", "", []),
        ("type: say, text: Hi", ", type: promptCondition, prompt: They greet", ["forced tool call"]),
    ],
)
async def test_what_a_model_cannot_do_is_a_fault_only_if_a_flow_needs_it(project, doctor, node, edge, faults):
    with_node(project, node, edge)
    found = statuses(await doctor())
    assert [check for check, status in found.items() if status == "fault"] == faults
    assert {found["tool call"], found["schema"]} <= {"warning", "fault"}


async def test_an_ignored_result_a_broken_stream_and_a_low_limit_are_named(project, mock, doctor):
    with_node(project, "type: aiAgent, prompt: Hi, tools: [look_up], maxTokens: 5")
    mock.script("ready", Call("get_door_code", {"city": "Paris"}), Answer("It", stop="max_tokens"))
    mock.script('{"city": "Paris"}', Answer("one two three", hang_up_after=2))
    findings = await doctor("main/ask")
    assert 'did not use the result. The reply was cut off, so raise "maxTokens"' in (
        findings["mock:test", "tool call"].message
    )
    assert findings["mock:test", "stream"].status == "fault"


async def test_a_silent_or_absent_provider_is_a_fault(project, mock, doctor):
    addresses = {"mock": mock.url, "gone": f"http://127.0.0.1:{free_port()}"}
    providers = {
        name: {"kind": "openai-compatible", "baseUrl": f"{url}/v1"} for name, url in addresses.items()
    }
    project.write("headrace.yaml", json.dumps({"model": ["mock:a", "gone:b"], "providers": providers}))
    findings = await doctor()
    assert findings["mock:a", "answer"].status == "ok"
    assert addresses["gone"] in findings["gone:b", "answer"].message
    mock.answer = lambda _: Answer(stall_after=0)
    assert (await doctor("mock", seconds=0.2))[
        "mock:a", "answer"
    ].message == "It gave no answer within 0.2 s."


async def test_an_unset_variable_a_broken_flow_and_a_wrong_name_are_reported(project, doctor):
    project.write("headrace.yaml", 'model: "${env.UNSET_MODEL}"')
    project.flow("nodes: [{type: nonsense, name: a}]")
    files, model = (await doctor()).values()
    assert (files.status, model.status) == ("fault", "fault")
    assert files.message.startswith("flows/main.yaml:1: ")
    assert "UNSET_MODEL is not set" in model.message
    with pytest.raises(HeadraceError, match='Did you mean "model"'):
        await doctor("modle")


async def test_no_local_model_is_downloaded_unasked(project, doctor, site, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", site.url)
    project.write(
        "headrace.yaml", "model: local:nobody/chat\nknowledge: {help: {embeddings: local:nobody/embed}}"
    )
    findings = await doctor()
    assert [(each.status, "--download" in each.message) for each in findings.values()] == [
        ("warning", True)
    ] * 2
    assert site.received == []


async def test_the_model_that_matches_examples_is_tried(project, doctor):
    with_node(project, "type: say, text: Hi", ", prompt: They greet, examples: [Hello there]")
    [finding] = (await doctor("examples")).values()
    assert finding.message == "384 dimensions." or "--download" in finding.message


async def test_a_hosted_embedding_model_is_tried(project, doctor, site):
    provider = {"kind": "openai-compatible", "baseUrl": site.url}
    settings = {"providers": {"own": provider}, "knowledge": {"help": {"embeddings": "own:small"}}}
    project.write("headrace.yaml", json.dumps(settings))
    data, usage = [{"index": 0, "embedding": [1.0, 0.0, 0.0]}], {"prompt_tokens": 1, "total_tokens": 1}
    site.answer = lambda _: web.json_response({"model": "small", "data": data, "usage": usage})
    assert (await doctor())["own:small", "embedding"].message == "3 dimensions."
    site.answer = lambda _: web.json_response({"error": {"message": "No such model"}}, status=404)
    assert statuses(await doctor()) == {"embedding": "fault"}


async def test_the_command_gives_the_cost_and_an_exit_code_and_no_secret(project, mock, monkeypatch):
    monkeypatch.setenv("OWN_API_KEY", KEY)
    provider = {"kind": "openai", "baseUrl": f"{mock.url}/v1", "apiKey": "${env.OWN_API_KEY}"}
    project.write("headrace.yaml", json.dumps({"model": "own:gpt-4o", "providers": {"own": provider}}))
    finished = await project.command("doctor")
    assert finished.code == 0, finished
    assert "2 ok, 0 faults, 2 warnings\n4 model calls used 60 tokens, and cost $0.0003." in finished.out
    mock.answer = lambda _: Fail(400, f"Bad key {KEY}")
    finished = await project.command("doctor", "own", "--json")
    [check] = finished.json["items"][0]["checks"]
    assert (finished.code, finished.json["ok"], check["status"]) == (1, False, "fault")
    assert "Bad key" in check["message"]
    assert KEY not in finished.out + finished.err
