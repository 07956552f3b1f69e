"""Long conversations are read from the provider's cache, and nothing is written that will not be read."""

import pytest

from tests.llm import flows
from tests.llm.conftest import KEY, ask, assistant, user
from tests.llm.flows import say
from tests.mock_models import Answer, Call
from tests.mock_prompt_cache import PromptCache

RULES = "Follow the rules. " * 300
MODELS = ["anthropic:claude-sonnet-5-5", "openai:gpt-5.6-terra", "gateway:claude-sonnet-5-5"]
MODELS += ["openrouter:anthropic/claude-sonnet-5.5"]
OTHERS = ["gemini:gemini-3.8-flash", "bedrock:us.anthropic.claude-sonnet-4-6"]
OTHERS += ["mistral:mistral-large-latest", "ollama:qwen3", "gateway:qwen3"]


@pytest.fixture
def use(project, mock):
    def use(model, answer=lambda request: "Certainly. " * 40):
        at = f'baseUrl: "{mock.url}", apiKey: {KEY}'
        providers = [f"{name}: {{{at}}}" for name in ("anthropic", "openai", "openrouter")]
        providers.append(f"gateway: {{kind: openai-compatible, {at}}}")
        project.write("headrace.yaml", f"model: {model}\nproviders: {{{', '.join(providers)}}}")
        cache = PromptCache()
        mock.answer = lambda request: cache.charge(request) or answer(request)
        return cache

    return use


async def talk(project, turns=20):
    for number in range(turns):
        assert (await say(project, f"Question {number}. " * 30)).status_code == 200


def look_first(request):
    return "Certainly. " * 40 if request.messages[-1][0] == "tool" else Call("look")


@pytest.mark.parametrize("model", MODELS)
async def test_a_conversation_with_tools_costs_a_quarter(project, use, model):
    cache = use(model, look_first)
    project.tools("@tool\ndef look(): return 'Found. ' * 100")
    await project.open(flows.agent("tools: [look]"))
    await talk(project, 12)
    assert cache.ratio(10) < 0.25


@pytest.mark.parametrize("model", MODELS)
async def test_a_context_that_keeps_changing_moves_behind_the_history(project, mock, use, model):
    cache = use(model)
    project.write("playbooks/time.md", "It is {system.currentTime}, in run {system.runId}.")
    await project.open(flows.conversation())
    await talk(project, 25)
    assert cache.ratio(15) < 0.25
    assert "in run" in mock.requests[0].system
    assert "in run" in str(mock.requests[-1].body).rpartition("Question 24")[2]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    ("flow", "most"),
    [
        (flows.agent(memory="memoryType: window, windowSize: 6"), 1.02),
        (flows.agent(f'systemPrompt: "{{{{hook.body.message}}}} {RULES}"'), 1),
        (flows.chat_model().replace('message}}"', 'message.repeat(30)}}"'), 1),
        (flows.chat_model(f"systemPrompt: {RULES}"), 0.3),
    ],
    ids=["sliding window", "changing instructions", "long one-off prompts", "shared instructions"],
)
async def test_only_what_comes_again_is_written(project, use, model, flow, most):
    cache = use(model)
    await project.open(flow)
    await talk(project)
    assert cache.ratio() <= most


async def test_claude_is_not_refused_its_thoughts_after_a_compaction(project, mock, use):
    def think(request):
        answer = look_first(request)
        return (
            answer if isinstance(answer, str) else Answer(calls=[answer], signature=f"s{len(mock.requests)}")
        )

    use(MODELS[0], think)
    project.tools("@tool\ndef look(): return 'Found. ' * 1000")
    await project.open(flows.agent("tools: [look]", "maxHistoryLength: 30000"))
    await talk(project, 8)
    assert len(mock.requests) == 16 and len(mock.requests[-1].messages) < 31


async def test_cached_tokens_and_the_saving_are_shown(project, use):
    use("anthropic:claude-sonnet-4-6", lambda request: Answer("Hello", cached=10_000))
    await project.open(flows.agent())
    response = await say(project, "Hi")
    await project.crash()
    trace = await flows.trace_of(project, response)
    reply = trace["effects"][0]["result"]
    assert reply["usage"]["cached_tokens"] == trace["output"]["usage"]["cached_tokens"] == 10_000
    [flow], [period] = [
        (await project.api("GET", path, count=1)).json()["items"] for path in ("/usage", "/overview")
    ]
    for shown in (trace, flow, period):  # Input costs $3 a million, and a tenth of that from the cache.
        assert (shown["cachedTokens"], shown["saved"]) == (10_000, pytest.approx(0.027))


@pytest.mark.parametrize("model", [*MODELS, *OTHERS])
async def test_a_note_in_the_history_is_accepted_and_keeps_its_place(open_models, mock, model):
    at = {"baseUrl": mock.url, "apiKey": KEY}
    provider = model.partition(":")[0]
    models = open_models(**{provider: at | ({"kind": "openai-compatible"} if provider == "gateway" else {})})
    note = {"role": "system", "content": "Staff approved it."}
    messages = [
        user("Refund it"),
        assistant("Please wait"),
        note,
        user("Well?"),
        assistant("Done"),
        user("Bye"),
    ]
    await models.complete(ask(model, *messages, instructions=RULES))
    body = mock.requests[-1].body
    sent = str(body.get("messages") or body.get("input") or body["contents"])
    assert sent.index("Please wait") < sent.index("Staff approved it.") < sent.index("'Done'")
