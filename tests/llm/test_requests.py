"""What reaches each provider."""

import base64
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openai import AsyncOpenAI
from pydantic_ai.models import test as test_models

from headrace.common.messages import ToolSpec
from headrace.common.values import pack, unpack
from headrace.llm.providers import openai
from headrace.llm.providers.attachments import FileConverter
from headrace.llm.providers.history import to_history
from tests.llm.conftest import MODELS, ask, assistant, user
from tests.mock_models import Answer, Call, Fail

ORDER = {
    "type": "object",
    "properties": {
        "order_id": {"type": "string"},
        "kind": {"const": "refund"},
        "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
        "ship_to": {"$ref": "#/$defs/Address"},
    },
    "required": ["order_id", "kind"],
    "$defs": {"Address": {"type": "object", "properties": {"post_code": {"type": "string"}}}},
}
TOOLS = [ToolSpec("refund", "Refund an order.", ORDER)]
PICTURE = {"data": b"\x89PNG\xff\xfe", "mediaType": "image/png"}


def sampling(request):
    body = request.body.get("generationConfig", request.body)
    limits = ("max_tokens", "max_completion_tokens", "max_output_tokens", "maxOutputTokens")
    return body.get("temperature"), next((body[name] for name in limits if name in body), None)


def results(reply):
    calls = reply["message"]["toolCalls"]
    return [{"role": "tool", "content": "done", "toolCallId": c["id"], "name": c["name"]} for c in calls]


async def test_prompt_history_and_defaults(models, mock, model, on_token):
    history = [user("Grüß dich"), assistant("Hi"), user("Bye")]
    await models.complete(ask(model, *history, instructions="Be brief.", context="It is noon."), on_token)
    [sent] = mock.requests
    assert sent.system == "Be brief.\n\nIt is noon."
    assert sent.messages == [("user", "Grüß dich"), ("assistant", "Hi"), ("user", "Bye")]
    assert sampling(sent) == (0.7, 21_000 if "claude" in model else None)


async def test_chosen_sampling_is_sent(models, mock, model):
    await models.complete(ask(model, choice={"temperature": 0, "max_tokens": 50}))
    assert sampling(mock.requests[0]) == (0, 50)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-5", (None, None)),
        ("o3", (None, None)),
        ("o4-mini", (None, None)),
        ("gemini-3-pro", (None, None)),
        ("gemini-2.5-pro", (None, None)),
        ("claude-opus-4.7", (None, 21_000)),
        ("claude-opus-5", (None, 21_000)),
        ("claude-3-haiku-20240307", (0.7, 4096)),
        ("plant:deepseek-r1:8b", (None, None)),
        ("plant:qwen3:8b", (None, None)),
    ],
)
async def test_reasoning_models_are_spared_the_defaults(models, mock, name, expected):
    await models.complete(ask(name))
    assert sampling(mock.requests[0]) == expected


async def test_a_model_that_refuses_the_default_temperature_is_not_sent_it_again(models, mock):
    mock.script(Fail(400, "Unsupported parameter: 'temperature' is not supported with this model."))
    await models.complete(ask("azure:prod"))
    await models.complete(ask("azure:prod"))
    assert [sampling(sent) for sent in mock.requests] == [(0.7, None), (None, None), (None, None)]


async def test_the_providers_own_id_is_sent(models, mock):
    for name in ("claude-sonnet-4.5", "plant:qwen3:8b", "gemini-3-flash"):
        await models.complete(ask(name))
    assert [sent.body["model"] for sent in mock.requests[:2]] == ["claude-sonnet-4-5", "qwen3:8b"]
    assert mock.requests[2].path == "/v1beta/models/gemini-3-flash-preview:generateContent"


async def test_openai_stores_nothing(models, mock):
    await models.complete(ask("gpt-4o"))
    assert (mock.requests[0].path, mock.requests[0].body["store"]) == ("/v1/responses", False)


@pytest.mark.parametrize("name", ["gpt-5", "claude-opus-5", "gemini-3-pro"])
async def test_a_signature_survives_a_restart_and_goes_only_to_its_provider(
    open_models, providers, mock, name, on_token
):
    mock.script(
        Answer(calls=[Call("refund", {"order_id": "7"})], thinking="Hmm.", signature="sealed-thought")
    )
    reply = unpack(pack(await open_models(**providers).complete(ask(name, tools=TOOLS), on_token)))
    history = [user("Hello"), reply["message"], *results(reply)]
    signature = base64.b64encode(b"sealed-thought").decode() if "gemini" in name else "sealed-thought"

    restarted = open_models(**providers)
    for other in [name, *MODELS]:
        await restarted.complete(ask(other, *history, tools=TOOLS))
        same_provider = restarted.resolve(other)[0] == restarted.resolve(name)[0]
        if other == name or not same_provider:
            assert (signature in json.dumps(mock.requests[-1].body)) == same_provider
        assert mock.requests[-1].messages[-1] == ("tool", "done")


@pytest.mark.parametrize(
    ("history", "roles"),
    [
        ([user("a"), assistant(""), user("b")], ["user"]),
        ([user("a"), assistant("b"), assistant("c"), user("d")], ["user", "assistant", "user"]),
        ([assistant("Welcome")], ["user", "assistant", "user"]),
        ([user(" ")], ["user"]),
        ([{"role": "system", "content": "Greet."}], ["user"]),
    ],
)
@pytest.mark.parametrize("name", ["claude-sonnet-4.5", "gemini-2.0-flash"])
async def test_odd_histories_become_alternating_turns(models, mock, name, history, roles):
    await models.complete(ask(name, *history))
    assert [role for role, _ in mock.requests[0].messages] == roles
    assert all(text.strip() for _, text in mock.requests[0].messages)


@settings(derandomize=True, max_examples=200, database=None)
@given(st.lists(st.tuples(st.sampled_from(["user", "assistant", "system"]), st.sampled_from(["", " ", "x"]))))
def test_any_history_alternates_and_loses_nothing(pairs):
    messages = [{"role": role, "content": text} for role, text in pairs]
    turns = to_history(ask(None, *messages, user("")), "openai", test_models.TestModel(), FileConverter(bool))
    assert [turn.kind for turn in turns] == ["request", "response"] * (len(turns) // 2) + ["request"]
    texts = [part.content for turn in turns for part in turn.parts]
    assert all(turn.parts for turn in turns) and all(text.strip() for text in texts)
    assert "".join(texts).count("x") == sum(text == "x" for _, text in pairs)


async def test_system_messages_reach_the_model(models, mock, model):
    first, later = ({"role": "system", "content": text} for text in ("Speak French.", "The user is a VIP."))
    await models.complete(
        ask(model, first, user("a"), assistant("b"), later, user("c"), instructions="Be kind.")
    )
    [sent] = mock.requests
    assert "Speak French." in sent.system and "Be kind." in sent.system
    assert "The user is a VIP." in json.dumps(sent.body)


async def test_optional_constant_and_nested_fields_suit_gemini(models, mock):
    before = json.dumps(ORDER)
    await models.complete(ask("gemini-3-pro", tools=TOOLS))
    schema = mock.requests[0].tools["refund"]
    assert schema["properties"]["kind"] == {"type": "string", "enum": ["refund"]}
    assert schema["required"] == ["order_id", "kind"]
    assert "post_code" in json.dumps(schema)
    assert json.dumps(ORDER) == before


async def test_a_changed_tool_is_sent_as_it_is_now(models, mock, model):
    for field in ("old", "new"):
        schema = {"type": "object", "properties": {field: {"type": "string"}}}
        await models.complete(ask(model, tools=[ToolSpec("find", "Find.", schema)]))
        assert list(mock.requests[-1].tools["find"]["properties"]) == [field]


@pytest.mark.parametrize("name", ["gpt-5", "gpt-4o", "plant:llama3"])
async def test_a_provider_is_sent_what_the_plain_client_would_send(
    open_models, providers, mock, monkeypatch, name, on_token
):
    models = open_models(**providers)
    mock.script(Answer("One moment.", [Call("refund", {"order_id": "7", "note": None})], signature="sealed"))
    reply = await models.complete(ask(name, tools=TOOLS))
    history = [user("Hi", attachments=[PICTURE]), reply["message"], *results(reply)]
    request = ask(name, *history, tools=TOOLS, instructions="Be brief.", output_schema=ORDER)
    await models.complete(request, on_token)
    monkeypatch.setattr(openai, "OpenAISdk", AsyncOpenAI)
    await open_models(**providers).complete(request, on_token)
    assert mock.requests[1].body == mock.requests[2].body


async def test_must_call_tool(models, mock, model):
    mock.script(Call("refund"))
    await models.complete(ask(model, tools=TOOLS, must_call_tool=True))
    body = mock.requests[0].body
    choice = body.get("tool_choice") or body["toolConfig"]["functionCallingConfig"]["mode"]
    assert choice in ("required", {"type": "any"}, "ANY")


async def test_json_object(models, mock, model):
    mock.script('```json\n{"a": 1}\n```')
    reply = await models.complete(ask(model, choice={"response_format": "json_object"}))
    [sent] = mock.requests
    assert reply["message"]["content"] == '{"a": 1}'
    assert "JSON" in (json.dumps(sent.body["input"]) if "input" in sent.body else sent.system)
    if "claude" not in model:
        assert '"json_object"' in json.dumps(sent.body) or '"application/json"' in json.dumps(sent.body)


@pytest.mark.parametrize("tools", [(), TOOLS])
@pytest.mark.parametrize(
    ("schema", "enforced"),
    [
        ({"type": "object", "properties": {"tally": {"type": "integer", "minimum": 1}}}, True),
        ({"type": "object", "properties": {"tally": {"type": "object"}}}, False),
        ({"type": "array", "items": {"enum": ["tally"]}}, False),
    ],
)
async def test_output_schema(models, mock, model, schema, enforced, tools):
    model = model.replace("gemini-2.0-flash", "gemini-3-flash")
    await models.complete(ask(model, output_schema=schema, tools=tools))
    [sent] = mock.requests
    assert "tally" in sent.system
    assert (json.dumps(sent.body).count("tally") > 1) == (enforced and not (tools and "plant" in model))


async def test_older_gemini_gets_tools_and_a_schema_together(models, mock):
    schema = {"type": "object", "properties": {"tally": {"type": "integer"}}}
    await models.complete(ask("gemini-2.5-pro", output_schema=schema, tools=TOOLS))
    [sent] = mock.requests
    assert "tally" in sent.system and "responseMimeType" not in sent.body["generationConfig"]


@pytest.mark.parametrize(
    ("safety", "thresholds"),
    [("default", []), ("strict", ["BLOCK_LOW_AND_ABOVE"] * 4), ("permissive", ["BLOCK_NONE"] * 4)],
)
async def test_gemini_safety(models, mock, safety, thresholds):
    await models.complete(ask("gemini-3-pro", choice={"safety": safety}))
    assert [level["threshold"] for level in mock.requests[0].body.get("safetySettings", [])] == thresholds


async def test_attached_data(models, mock, model):
    await models.complete(ask(model, user("", attachments=[PICTURE])))
    encode = base64.urlsafe_b64encode if "gemini" in model else base64.b64encode
    assert encode(PICTURE["data"]).decode() in json.dumps(mock.requests[0].body)


@pytest.mark.parametrize(
    ("file", "fetched_by"),
    [
        ("a.png", "openai azure anthropic plant"),
        ("a.pdf", "openai azure anthropic"),
        ("a.txt", "openai azure"),
    ],
)
async def test_an_attached_url_is_handed_over_or_becomes_a_note(models, mock, model, file, fetched_by):
    request = ask(model, user("Look", attachments=[{"url": f"{mock.url}/{file}"}]))
    if models.resolve(model)[0] in fetched_by:
        await models.complete(request)
        assert f"{mock.url}/{file}" in json.dumps(mock.requests[0].body)
    else:
        assert "does not fetch" in (await models.complete(request))["leftOutFiles"][0]
        assert file not in json.dumps(mock.requests[0].body)


@pytest.mark.parametrize("attachment", [{}, {"data": b"x"}, {"url": "picture.png"}, {"url": "data:oops"}])
async def test_a_malformed_attachment_becomes_a_note(models, mock, attachment):
    await models.complete(ask("gpt-4o", user("Look", attachments=[attachment])))
    assert "You cannot read the attached file" in mock.requests[0].messages[0][1]
