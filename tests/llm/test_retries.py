"""One layer retries a model call, and no call waits for ever."""

import asyncio
import textwrap

import pytest

from headrace.config.policies import EffectPolicy, Retry
from headrace.llm import retries
from headrace.llm.providers import call, client
from tests.llm import flows
from tests.llm.conftest import ask, failure
from tests.mock_models import Answer, Call, Fail


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    attempts = retries.DEFAULT_POLICY.retry.attempts
    monkeypatch.setattr(
        retries, "DEFAULT_POLICY", EffectPolicy(retry=Retry(attempts=attempts, backoff=0.001))
    )


async def turn(project, settings=""):
    agent = await project.open(flows.agent(settings))
    return await agent.invoke("hook", {"user": "alex", "message": "Hi"})


@pytest.mark.parametrize(
    ("answer", "settings", "code", "attempts"),
    [
        (Fail(500), "", "model_unavailable", 4),
        (Fail(429), "", "model_rate_limit", 4),
        (Fail(500), "retry: {attempts: 2, backoff: 1ms}", "model_unavailable", 2),
        (Fail(500), "retry: {attempts: 1}", "model_unavailable", 1),
        (Fail(429, headers={"Retry-After": "3600"}), "", "model_rate_limit", 1),
        (Fail(401), "retry: {attempts: 5}", "model_auth", 1),
        (Answer("So far", stop="max_tokens"), "", "model_reply", 1),
    ],
)
async def test_the_number_of_requests(project, mock, answer, settings, code, attempts):
    mock.answer = lambda request: answer
    run = await turn(project, settings)
    assert (run.error["code"], run.response, len(mock.requests)) == (code, None, attempts)


@pytest.mark.parametrize(("retry", "attempts"), [("", 1), ("retry: {attempts: 2, backoff: 1ms}", 2)])
async def test_a_timeout_is_retried_only_if_the_node_asks(project, mock, retry, attempts):
    mock.answer = lambda request: Answer(stall_after=0)
    run = await turn(project, f"timeout: 50ms, {retry}")
    [effect] = (await project.agent.trace(run.id))["effects"]
    assert (run.error["code"], effect["attempts"]) == ("timeout", attempts)


async def test_a_retry_repeats_no_tool_and_stores_the_turn_once(project, mock, site):
    project.tools(f"import httpx2\n@tool\ndef pay(): httpx2.post('{site.url}')")
    mock.script(Call("pay"), Fail(503), Fail(429), "Paid.")
    assert ((await turn(project, "tools: [pay]")).response, len(site.received)) == ("Paid.", 1)
    assert await flows.stored_messages(project) == ["Hi", "", "null", "Paid."]


@pytest.mark.parametrize(
    "code", ["def ask(ctx: Context): return", "async def ask(ctx: Context): return await"]
)
async def test_a_tools_own_call_is_retried(project, mock, code):
    project.tools(f"@tool\n{code} ctx.llm('Well?')")
    mock.script(Call("ask"), Fail(503), "Inner.", "Outer.")
    assert (await turn(project, "tools: [ask]")).response == "Outer."
    assert mock.requests[-1].messages[-1] == ("tool", "Inner.")


async def test_a_stream_that_breaks_off_starts_again(project, mock):
    mock.script(Answer("Lost words here", hang_up_after=2), "Hello")
    await project.open(flows.agent())
    assert await flows.stream(project, "Hi") == [
        ("token", "Lost "),
        ("reset", None),
        ("token", "Hello"),
        ("message", "Hello"),
        ("done", None),
    ]


@pytest.mark.parametrize("events", [0, 3])
async def test_keep_alives_are_no_progress(models, mock, model, on_token, monkeypatch, events):
    await models.prepare(model)
    monkeypatch.setattr(call, "PROGRESS_SECONDS", 0.1)
    mock.script(Answer("a b c d", stall_after=events))
    error = await failure(models.complete(ask(model), on_token))
    assert error.code == "model_unavailable" and "no part of a reply" in error.message


@pytest.mark.slow
async def test_a_reply_that_never_ends(models, mock, monkeypatch):
    monkeypatch.setattr(call, "TOTAL_SECONDS", 0.1)
    mock.script(Answer("again " * 100_000, pause=0.005))
    assert "did not finish" in (await failure(models.complete(ask("plant:llama3"), print))).message


async def test_a_nodes_timeout_replaces_the_deadlines(models, mock, monkeypatch):
    monkeypatch.setattr(call, "PROGRESS_SECONDS", 0.001)
    monkeypatch.setattr(call, "TOTAL_SECONDS", 0.001)
    mock.script(Answer("a b", pause=0.01))
    assert (await models.complete(ask("plant:llama3", timeout=60), print))["message"]["content"] == "a b"


async def test_a_stalled_provider_frees_the_conversation(project, mock, monkeypatch):
    mock.answer = lambda request: Answer(stall_after=0)
    with monkeypatch.context() as impatient:
        impatient.setattr(call, "PROGRESS_SECONDS", 0.1)
        assert (await turn(project)).error["code"] == "model_unavailable"
    mock.answer = lambda request: "Back."
    assert (await flows.say(project, "Again")).json()["response"] == "Back."


async def test_listing_models_gives_up_on_a_silent_provider(open_models, site, monkeypatch):
    monkeypatch.setattr(client, "LISTING_SECONDS", 0.05)
    site.answer = lambda request: asyncio.Event().wait()
    models = open_models(plant={"kind": "openai-compatible", "baseUrl": site.url})
    assert "did not answer" in (await failure(models.list_models("plant"))).message


async def test_a_tools_own_model_call_outwaits_a_long_pause(project, mock, monkeypatch):
    monkeypatch.setattr("headrace.engine.dispatcher.Dispatcher.short_wait", 0.1)
    project.tools("@tool\nasync def ask(ctx: Context): return await ctx.llm('Well?')")
    mock.script(Call("ask"), Fail(503, headers={"Retry-After": "1"}), "Inner.", "Outer.")
    agent = await project.open(flows.agent("tools: [ask]"))
    assert (await agent.invoke("hook", {"user": "alex", "message": "Hi"})).response == "Outer."


@pytest.mark.slow
async def test_a_live_scenario_outwaits_a_pause(project, mock):
    project.flow(flows.agent())
    project.write(
        "tests/a.yaml", "steps:\n  - send: {user: a, message: Hi}\n    expect: {status: completed}\n"
    )
    mock.script(Fail(503))
    assert (await project.command("test", "--live")).code == 0


async def test_a_budget_counts_a_retried_call_once(project, mock):
    mock.script(Fail(503, headers={"Retry-After": "0"}), "Hello.")
    agent = await project.open("budget: {modelCalls: 1}\n" + textwrap.dedent(flows.agent()))
    assert (await agent.invoke("hook", {"user": "alex", "message": "Hi"})).response == "Hello."
