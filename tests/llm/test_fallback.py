"""A list of models is tried in order, within one call."""

import pytest

from headrace.common.messages import ToolSpec
from headrace.llm import fallback
from tests.llm import flows
from tests.llm.conftest import ask, failure, user
from tests.llm.flows import say
from tests.mock_models import Answer, Call, Fail

BOTH = "model: [mock:a, mock:b]"


def asked(mock):
    return "".join(request.body["model"] for request in mock.requests)


def a_answers(answer, b="From b"):
    return lambda request: answer if request.body["model"] == "a" else b


@pytest.mark.parametrize("flow", [flows.agent, flows.chat_model, flows.conversation])
@pytest.mark.parametrize(
    ("status", "order"), [(503, "abb"), (429, "abb"), (401, "abb"), (404, "abb"), (400, "abab")]
)
async def test_the_next_model_answers_and_a_dead_one_is_left_alone(project, mock, flow, status, order):
    mock.answer = a_answers(Fail(status))
    await project.open(flow(BOTH))
    assert [(await say(project, "Hi")).json()["response"] for _ in range(2)] == ["From b"] * 2
    assert asked(mock) == order


async def test_a_list_in_the_project_a_variable_a_providers_node_and_a_tool(project, mock, monkeypatch):
    monkeypatch.setenv("MODELS", "mock:a,mock:b")
    mock.answer = a_answers(Fail(400))
    at = f'baseUrl: "{mock.url}", apiKey: some-key'
    providers = f"providers: {{mock: {{kind: openai-compatible, {at}}}, openai: {{{at}}}}}"
    project.write("headrace.yaml", f"{BOTH}\n{providers}")
    typed = flows.chat_model("model: [a, b]").replace("chatM", "openaiChatM")
    for flow in (flows.routing(), flows.agent('model: "${env.MODELS}"'), typed):
        await project.open(flow)
        await say(project, "Hi")
    project.tools(
        "@tool\nasync def ask(ctx: Context): return await ctx.llm('Hi', model=['mock:a', 'mock:b'])"
    )
    await project.open(flows.agent("model: mock:c, tools: [ask]"))
    mock.script(Call("ask"))
    await say(project, "Hi")
    assert asked(mock) == "ababab" + "cabc"


async def test_no_tool_runs_again_when_the_provider_changes_in_a_turn(project, mock, site):
    at = f'baseUrl: "{mock.url}", apiKey: some-key'
    project.write("headrace.yaml", f"providers: {{anthropic: {{{at}}}, gemini: {{{at}}}}}")
    project.tools(f"import httpx2\n@tool\ndef pay(): httpx2.post('{site.url}')")
    mock.script(Answer(calls=[Call("pay")], signature="for-claude"), Fail(529), "Paid.")
    await project.open(flows.agent("tools: [pay], model: [claude-sonnet-5-5, gemini-3.8-flash]"))
    assert ((await say(project, "Pay")).json()["response"], len(site.received)) == ("Paid.", 1)
    assert mock.requests[-1].messages[-1][0] == "tool" and "for-claude" not in str(mock.requests[-1].body)


async def test_the_trace_has_each_deadline_and_cost(models, mock):
    mock.script(Answer("Too slow", stall_after=0), "Here")
    request, spent = ask("gpt-4o, claude-sonnet-4-6", timeout=0.3), []
    await models.prepare(request.choice.model)
    slow, quick = (await models.complete(request, None, lambda _, cost: spent.append(cost)))["tried"]
    assert (slow["model"], slow["deadline"], quick["deadline"]) == ("gpt-4o", 0.3, 0.3)
    assert "no answer in time" in slow["error"] and "error" not in quick
    assert [slow["cost"], quick["cost"]] == spent and all(spent)
    assert (await models.complete(request))["tried"][0] == {"model": "gpt-4o", "resting": True}


async def test_a_silent_model_is_given_up_sooner_if_another_is_left(models, mock, monkeypatch):
    monkeypatch.setattr(fallback, "PATIENCE_SECONDS", 0.05)
    mock.answer = a_answers(Answer(stall_after=0))
    reply = await models.complete(ask("plant:a, plant:b"))
    assert [each["deadline"] for each in reply["tried"]] == [0.05, 900]


async def test_a_model_is_asked_again_after_its_rest(models, mock, monkeypatch):
    monkeypatch.setattr(fallback, "REST_SECONDS", 0)
    mock.script(Fail(503))
    for _ in range(3):
        await models.complete(ask("plant:a, plant:b"))
    assert asked(mock) == "abaa"


async def test_when_all_fail_each_cause_is_named_and_resting_ones_are_still_asked(models, mock):
    mock.answer = a_answers(Fail(401), b=Fail(503))
    error = await failure(models.complete(ask("plant:a, plant:b")))
    assert (error.code, error.transient) == ("model_unavailable", True)
    assert "plant:a: " in error.message and "HTTP 401" in error.message and "HTTP 503" in error.message
    mock.answer = a_answers(Fail(401))
    assert (await models.complete(ask("plant:a, plant:b")))["message"]["content"] == "From b"


@pytest.mark.parametrize("answer", [Answer(stop="content_filter"), Fail(400, "Over the context length.")])
async def test_a_filter_is_not_worked_around_and_a_long_history_is_compacted_instead(models, mock, answer):
    mock.answer = a_answers(answer)
    await failure(models.complete(ask("plant:a, plant:b")))
    assert asked(mock) == "a"


async def test_a_stream_takes_back_the_words_of_a_model_that_broke_off(project, mock):
    mock.answer = a_answers(Answer("Lost words here", hang_up_after=2), b="Hello")
    await project.open(flows.agent(BOTH))
    assert (await flows.stream(project, "Hi"))[:3] == [
        ("token", "Lost "),
        ("reset", None),
        ("token", "Hello"),
    ]


@pytest.mark.parametrize(
    ("written", "said"),
    [("[mock:a, mokc:b]", 'Did you mean "mock"'), ("[]", "a list of"), ("[mock:a, 3]", "a list of")],
)
async def test_check_reads_the_whole_list(project, written, said):
    project.flow(flows.agent(f"model: {written}"))
    assert said in project.problems()[0]


async def test_a_nodes_extras_go_only_to_the_provider_of_its_first_model(models, mock):
    mock.script(Fail(503), Fail(503))
    extras = {"extra_headers": {"X-Gate-Token": "for-the-plant"}, "extra_body": {"top_k": 3}}
    await models.complete(ask("plant:a, plant:b, openai:c", choice=extras))
    sent = [("X-Gate-Token" in request.headers, "top_k" in request.body) for request in mock.requests]
    assert sent == [(True, True), (True, True), (False, False)]


async def test_a_signature_does_not_go_to_another_model_of_the_same_provider(models, mock):
    both, tools = "claude-sonnet-5-5, anthropic:glm-5", [ToolSpec("pay", "", {"type": "object"})]
    mock.script(Answer(calls=[Call("pay")], signature="for-claude"), Fail(529), "Paid.")
    called = (await models.complete(ask(both, tools=tools)))["message"]
    result = {"role": "tool", "toolCallId": called["toolCalls"][0]["id"], "name": "pay", "content": "Done"}
    await models.complete(ask(both, user("Hello"), called, result, tools=tools))
    assert ["for-claude" in str(request.body) for request in mock.requests] == [False, True, False]


async def test_a_model_that_is_too_slow_for_one_node_still_serves_the_others(models, mock):
    mock.script(Answer(stall_after=0))
    await models.prepare("plant:a, plant:b")
    await models.complete(ask("plant:a, plant:b", timeout=0.5))
    assert [each["model"] for each in (await models.complete(ask("plant:a, plant:b")))["tried"]] == [
        "plant:a"
    ]


async def test_a_model_that_is_back_does_not_rest_again_for_one_bad_request(models, mock, monkeypatch):
    mock.script(Fail(503), "From b", Fail(400), "From b", "From a")
    for seconds in (0, 60, 60):
        monkeypatch.setattr(fallback, "REST_SECONDS", seconds)
        await models.complete(ask("plant:a, plant:b"))
    assert asked(mock) == "ababa"
