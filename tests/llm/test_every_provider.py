"""Each kind of provider holds a conversation, against a stand-in that refuses what the real one refuses."""

import json

import pytest

from headrace.common.messages import ToolSpec
from headrace.common.provider_kinds import KINDS
from tests.llm.conftest import KEY, ask, assistant, failure, user
from tests.mock_models import Answer, Call, Fail

MODEL_OF = {
    "openai": "gpt-5.6-terra",
    "azure": "gpt-5.6-terra",
    "anthropic": "claude-opus-5-5",
    "gemini": "gemini-3.8-flash",
    "vertex": "gemini-3.8-flash",
    "bedrock": "eu.anthropic.claude-sonnet-4-6",
    "bedrock-mantle": "openai.gpt-oss-120b",
    "deepseek": "deepseek-v4-pro",
    "groq": "llama-3.3-70b-versatile",
    "mistral": "mistral-large-latest",
    "openrouter": "anthropic/claude-sonnet-5.5",
    "xai": "grok-4.7",
    "snowflake": "claude-sonnet-4-6",
    "cloudflare": "@cf/meta/llama-4-scout-17b-16e-instruct",
    "cohere": "command-a-03-2025",
}
HOSTED = [kind for kind in KINDS if kind != "local"]
FIND = ToolSpec("find", "Find an order.", {"type": "object", "properties": {"id": {"type": "string"}}})
SHAPE = {
    "type": "object",
    "properties": {"sum": {"type": "integer"}, "note": {"type": "string"}},
    "required": ["sum"],
}


@pytest.fixture
def connect(open_models, mock):
    """Always with a key and an address, so that no cloud SDK looks for credentials."""

    def connect(kind, model=None, **settings):
        if extra := KINDS[kind].extra:
            pytest.importorskip(extra[1])
        models = open_models(it={"kind": kind, "baseUrl": mock.url, "apiKey": KEY, **settings})
        return models, f"it:{model or MODEL_OF.get(kind, 'qwen3-32b')}"

    return connect


def result_of(reply):
    [call] = reply["message"]["toolCalls"]
    return {"role": "tool", "content": "Shipped", "toolCallId": call["id"], "name": call["name"]}


async def converse(models, name, mock, on_token=None):
    mock.script(Call("find", {"id": "7"}), Answer("It is on its way.", cached=90), '{"sum": 3}', "Bye.")
    history = [assistant("Welcome"), assistant(""), user("Where is 7?")]
    called = await models.complete(ask(name, *history, tools=[FIND], must_call_tool=True), on_token)
    assert called["message"]["toolCalls"][0]["arguments"] == {"id": "7"}
    history += [called["message"], result_of(called)]
    answered = await models.complete(ask(name, *history, tools=[FIND], instructions="Be brief."), on_token)
    assert answered["message"]["content"] == "It is on its way."
    assert (answered["usage"]["prompt_tokens"], mock.requests[-1].messages[-1][0]) == (100, "tool")
    history += [answered["message"], user("How many?")]
    counted = await models.complete(ask(name, *history, tools=[FIND], output_schema=SHAPE))
    assert json.loads(counted["message"]["content"]) == {"sum": 3}
    await models.complete(ask(name, *history, choice={"response_format": "json_object", "max_tokens": 50}))
    return answered


@pytest.mark.parametrize("kind", HOSTED)
async def test_a_conversation_with_tools_and_json(connect, mock, kind, on_token):
    answered = await converse(*connect(kind), mock, on_token)
    assert len(mock.requests) == 4
    assert all(KEY in str(list(request.headers.values())) for request in mock.requests)
    assert (
        answered["usage"].get("cached_tokens") == 90 or kind == "cerebras"
    )  # The library does not read its count.


@pytest.mark.parametrize(
    ("model", "refusals"),
    [("deepseek-v4-pro", 0), ("deepseek-reasoner", 0), ("gpt-5.6-terra", 1), ("claude-opus-5-5", 0)],
)
async def test_a_models_name_chooses_its_profile_behind_a_gateway(connect, mock, model, refusals):
    await converse(*connect("openai-compatible", model), mock)
    assert len(mock.requests) == 4 + refusals


@pytest.mark.parametrize("kind", HOSTED)
async def test_extras_are_sent_and_no_sdk_retries(connect, mock, kind, monkeypatch, secrets):
    monkeypatch.setenv("TEAM", "blue-0123456789")
    models, name = connect(
        kind, extraHeaders={"X-Team-Token": "${env.TEAM}"}, extraBody={"tags": {"a": 1, "b": 1}}
    )
    mock.answer = lambda request: Fail(503)
    choice = {"extra_headers": {"X-Node": "bot"}, "extra_body": {"tags": {"b": 2}}}
    error = await failure(models.complete(ask(name, choice=choice)))
    [sent] = mock.requests
    assert (error.code, error.transient) == ("model_unavailable", True)
    assert (sent.headers["X-Team-Token"], sent.headers["X-Node"]) == ("blue-0123456789", "bot")
    assert sent.body.get("additionalModelRequestFields", sent.body)["tags"] == {"a": 1, "b": 2}
    assert secrets.scrub("blue-0123456789") == "[redacted]"


@pytest.mark.parametrize(
    ("kind", "model", "sent"),
    [
        ("openai", None, '"effort": "low"'),
        ("azure", "prod", '"effort": "low"'),
        ("anthropic", None, '"effort": "low"'),
        ("anthropic", "claude-haiku-4-5", '"budget_tokens"'),
        ("gemini", None, '"low"'),
        ("deepseek", None, '"reasoning_effort"'),
        ("openrouter", None, '"effort": "low"'),
        ("openai-compatible", "homemade", '"reasoning_effort": "low"'),
    ],
)
async def test_reasoning_effort(connect, mock, kind, model, sent):
    models, name = connect(kind, model)
    await models.complete(ask(name, choice={"reasoning_effort": "low"}, tools=[FIND], must_call_tool=True))
    body = json.dumps(mock.requests[0].body).lower()
    assert (len(mock.requests), sent in body, "temperature" in body) == (1, True, False)


@pytest.mark.parametrize("kind", ["anthropic", "bedrock", "gemini", "mistral", "deepseek", "openai"])
async def test_tool_calls_that_another_provider_wrote(connect, mock, kind):
    call = {"id": "functions.find:0", "name": "find", "arguments": {}}
    called = {"message": assistant("") | {"toolCalls": [call]}}
    models, name = connect(kind)
    await models.complete(ask(name, user("Where?"), called["message"], result_of(called), tools=[FIND]))
    assert mock.requests[0].messages[-1] == ("tool", "Shipped")


@pytest.mark.parametrize("kind", ["groq", "mistral", "deepseek", "ollama"])
async def test_listing_models(connect, kind):
    assert await connect(kind)[0].list_models("it") == ["model-a", "model-b", "model-c"]


async def test_a_provider_needs_only_its_key(open_models, monkeypatch):
    monkeypatch.delenv("DEEPSEEK_API_KEY", raising=False)
    models = open_models()
    assert "deepseek" not in [each.name for each in models.providers()]
    assert (
        "or set DEEPSEEK_API_KEY" in (await failure(models.complete(ask("deepseek:deepseek-flash")))).message
    )
    monkeypatch.setenv("DEEPSEEK_API_KEY", KEY)
    assert {each.name: each.address for each in models.providers()}[
        "deepseek"
    ] == "https://api.deepseek.com/v1"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"kind": "bedrock"}, 'a "region"'),
        ({"kind": "bedrock", "region": "example.org"}, "must look like eu-west-1"),
        ({"kind": "vertex", "baseUrl": "MOCK"}, "has no API key"),
    ],
)
async def test_a_clouds_own_credentials_go_only_to_that_cloud(
    open_models, mock, monkeypatch, settings, message
):
    monkeypatch.delenv("AWS_REGION", raising=False)
    settings = {name: value.replace("MOCK", mock.url) for name, value in settings.items()}
    assert message in (await failure(open_models(it=settings).list_models("it"))).message


async def test_a_missing_extra_is_named_by_check(project, monkeypatch):
    monkeypatch.setitem(KINDS, "groq", KINDS["groq"]._replace(extra=("groq", "not_installed")))
    project.flow("nodes: [{type: chatModel, name: bot, prompt: Hi, model: [mock:a, groq:b]}]")
    assert any('needs the "groq" extra' in problem for problem in project.problems())


@pytest.mark.parametrize(
    ("name", "request_changes", "reason"),
    [
        ("deepseek-v4-pro", {"response_format": {"type": "json_schema"}}, "unavailable now"),
        ("deepseek-v4-pro", {"tool_choice": "required"}, "tool_choice"),
        ("gpt-5.6-terra", {"max_tokens": 5}, "max_completion_tokens"),
    ],
)
async def test_the_stand_in_does_refuse(connect, name, request_changes, reason):
    models, name = connect("openai-compatible", name, extraBody=request_changes)
    assert reason in (await failure(models.complete(ask(name)))).message
