"""What comes back from each provider, failures included."""

import asyncio
import socket

import pytest

from tests.llm.conftest import KEY, ask, assistant, failure
from tests.mock_models import Answer, Call, Fail, MockModels


async def test_plain_text(models, mock, model, on_token):
    mock.script(Answer("Grüß dich, Alex", signature="sealed"))
    reply = await models.complete(ask(model), on_token)
    assert reply["message"] == assistant("Grüß dich, Alex")
    assert reply["usage"] == {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    assert (reply["model"], reply["stop_reason"]) == (models.resolve(model)[1], "end_turn")


async def test_cost_where_the_price_is_known(models):
    assert (await models.complete(ask("gpt-4o")))["cost"] == pytest.approx(10 * 2.5e-6 + 5 * 10e-6)
    assert "cost" not in await models.complete(ask("plant:homemade"))


async def test_tokens_stream_without_the_thinking(models, mock, model):
    mock.script(Answer("one two three", thinking="Hmm."))
    tokens = []
    reply = await models.complete(ask(model), tokens.append)
    assert tokens == ["one ", "two ", "three"]
    assert reply["thinking"] == "Hmm."


async def test_two_calls_even_with_interleaved_fragments(models, mock, model, on_token):
    mock.script([Call("weather", {"city": "Oslo"}), Call("time", {"zone": "Asia/Tokyo"})])
    reply = await models.complete(ask(model), on_token)
    calls = reply["message"]["toolCalls"]
    assert [(c["name"], c["arguments"]) for c in calls] == [
        ("weather", {"city": "Oslo"}),
        ("time", {"zone": "Asia/Tokyo"}),
    ]
    assert calls[0]["id"] != calls[1]["id"] and reply["stop_reason"] == "tool_use"


@pytest.mark.parametrize("name", ["gpt-4o", "claude-sonnet-4.5", "plant:llama3"])
@pytest.mark.parametrize("broken", ['{"amount": 10', "[1]"])
async def test_broken_arguments_stay_text(models, mock, name, broken):
    mock.script([Call("pay", broken), Call("log", {"a": 1})])
    reply = await models.complete(ask(name), lambda token: None)
    assert [call["arguments"] for call in reply["message"]["toolCalls"]] == [broken, {"a": 1}]


async def test_a_call_at_the_token_limit_is_not_trusted(models, mock, model, on_token):
    mock.script(Answer(calls=[Call("log", {"a": 1}), Call("pay", {"amount": 10})], stop="max_tokens"))
    reply = await models.complete(ask(model, choice={"max_tokens": 5}), on_token)
    assert [type(call["arguments"]) for call in reply["message"]["toolCalls"]] == [dict, str]
    assert reply["stop_reason"] == "max_tokens"


@pytest.mark.parametrize(
    ("stop", "cause"), [("max_tokens", "own limit"), ("content_filter", "safety filter")]
)
@pytest.mark.parametrize("calls", [[], [Call("pay")]])
async def test_a_cut_that_the_author_did_not_ask_for_is_a_failure(
    models, mock, model, on_token, stop, cause, calls
):
    mock.script(Answer("To reset it, first do NOT", calls, stop=stop))
    error = await failure(models.complete(ask(model), on_token))
    assert (error.code, error.transient, error.details["usage"]["total_tokens"]) == ("model_reply", False, 15)
    assert cause in error.message


@pytest.mark.parametrize(
    ("stop", "choice", "cause"),
    [
        ("max_tokens", {"max_tokens": 5}, "maxTokens"),
        ("content_filter", {"safety": "strict"}, "safety filter"),
    ],
)
async def test_the_authors_own_cut_is_said_in_the_reply(models, mock, model, on_token, stop, choice, cause):
    mock.script(Answer("So far", stop=stop), Answer(stop=stop), Answer('{"a":', stop=stop))
    assert (await models.complete(ask(model, choice=choice), on_token))["stop_reason"] == stop
    for more in ({}, {"response_format": "json_object"}):
        error = await failure(models.complete(ask(model, choice=choice | more), on_token))
        assert error.code == "model_reply" and cause in error.message


@pytest.mark.parametrize(
    ("name", "stop"),
    [
        ("claude-sonnet-4.5", "model_context_window_exceeded"),
        ("gemini-2.0-flash", "error"),
        *(
            ("plant:llama3", stop)
            for stop in ("model_length", "insufficient_system_resource", "abort", "error")
        ),
    ],
)
async def test_a_providers_own_word_for_a_cut(models, mock, on_token, name, stop):
    mock.script(Answer("So far", stop=stop))
    error = await failure(models.complete(ask(name, choice={"max_tokens": 500}), on_token))
    assert error.code == "model_reply" and ("cut off" in error.message or "did not finish" in error.message)


async def test_a_providers_own_word_for_a_normal_end(models, mock, on_token):
    mock.script(Answer("Done.", stop="eos"))
    assert (await models.complete(ask("plant:llama3"), on_token))["stop_reason"] == "end_turn"


async def test_an_empty_reply_that_ended_normally(models, mock, model, on_token):
    mock.script("")
    assert (await models.complete(ask(model), on_token))["message"] == assistant("")


@pytest.mark.parametrize(
    ("fail", "code", "remedy", "transient"),
    [
        (Fail(401, f"Incorrect key {KEY}"), "model_auth", "headrace keys set", False),
        (Fail(403), "model_auth", "may use this model", False),
        (
            Fail(400, "API key not valid. Please pass a valid API key."),
            "model_auth",
            "headrace keys set",
            False,
        ),
        (Fail(429), "model_rate_limit", "less often", True),
        (Fail(429, headers={"Retry-After": "3600"}), "model_rate_limit", "in 3600 s", True),
        (Fail(429, error={"code": "insufficient_quota"}), "model_rate_limit", "billing", False),
        (Fail(400, "Your credit balance is too low"), "model_rate_limit", "billing", False),
        (Fail(500), "model_unavailable", "Try again later", True),
        (Fail(529), "model_unavailable", "Try again later", True),
        (Fail(404), "model_request", "name of the model", False),
        (Fail(400, "Bad field x"), "model_request", "Bad field x", False),
        (Fail(400, "prompt is too long: 9 tokens > 8 maximum"), "context_overflow", "Shorten", False),
        (Fail(400, "This model's maximum context length is 8 tokens"), "context_overflow", "Shorten", False),
    ],
)
async def test_failures(models, mock, model, on_token, fail, code, remedy, transient):
    mock.answer = lambda request: fail
    error = await failure(models.complete(ask(model), on_token))
    assert (error.code, error.transient, len(mock.requests)) == (code, transient, 1)
    assert remedy in error.message and str(fail.status) in error.message
    assert KEY not in error.message and error.__context__ is None


async def test_retry_after_is_passed_on(models, mock, model):
    mock.script(Fail(429, headers={"Retry-After": "7"}))
    assert (await failure(models.complete(ask(model)))).retry_after == 7


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_stream_that_breaks_off_is_an_error(models, mock, model, cleanly):
    mock.script(Answer("a b c d e f g h", hang_up_after=5, hang_up_cleanly=cleanly))
    tokens = []
    error = await failure(models.complete(ask(model), tokens.append))
    assert tokens and (error.code, len(mock.requests)) == ("model_unavailable", 1)


async def test_nothing_listens(open_models, model, providers):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        models = open_models(**{name: entry | {"baseUrl": url} for name, entry in providers.items()})
        error = await failure(models.complete(ask(model)))
    assert error.code == "model_unavailable" and error.transient and url in error.message


async def test_a_server_that_is_no_model(models, mock, model, on_token):
    mock.answer = lambda request: Fail(200)
    assert (await failure(models.complete(ask(model), on_token))).code in ("model_reply", "model_unavailable")


async def test_a_redirect_is_not_followed(models, mock, model):
    async with MockModels() as elsewhere:
        mock.answer = lambda request: Fail(307, headers={"Location": elsewhere.url + request.path})
        error = await failure(models.complete(ask(model)))
    assert error.code == "model_config" and not elsewhere.requests


@pytest.mark.slow
async def test_connections_have_no_ceiling(models, mock):
    everyone = asyncio.Barrier(200)

    async def once_all_arrived(request):
        await everyone.wait()
        return "ok"

    mock.answer = once_all_arrived
    replies = await asyncio.gather(*(models.complete(ask("plant:llama3"), print) for _ in range(200)))
    assert {reply["message"]["content"] for reply in replies} == {"ok"}
