"""Tokens are counted also when the provider does not count them."""

import asyncio

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from headrace.telemetry.spans import export_spans
from tests.llm import flows
from tests.llm.conftest import ask, failure, user
from tests.mock_models import Answer, Fail
from tests.processes import until

QUESTION = user("q" * 3000)


async def test_a_reply_without_usage_is_estimated(models, mock, model, on_token):
    mock.script(Answer("a" * 300, has_usage=False))
    spent = []
    reply = await models.complete(ask(model, QUESTION), on_token, lambda *amounts: spent.append(amounts))
    counts = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    assert (reply["usage"], spent) == (counts | {"estimated": True}, [(1100, reply.get("cost"))])


async def test_an_estimate_has_a_price_only_if_the_model_has_one(models, mock):
    mock.answer = lambda request: Answer("a" * 300, has_usage=False)
    assert (await models.complete(ask("gpt-4o", QUESTION)))["cost"] == pytest.approx(1000 * 2.5e-6 + 100e-5)
    assert "cost" not in await models.complete(ask("plant:homemade", QUESTION))


@pytest.mark.parametrize("cleanly", [False, True])
async def test_a_stream_that_breaks_off_is_estimated(models, mock, model, cleanly):
    mock.script(Answer(("a" * 299 + " ") * 9, hang_up_after=5, hang_up_cleanly=cleanly))
    tokens, spent = [], []
    error = await failure(models.complete(ask(model), tokens.append, lambda count, _: spent.append(count)))
    usage = error.details["usage"]
    assert (usage["estimated"], usage["completion_tokens"]) == (True, 100 * len(tokens))
    assert spent == [usage["total_tokens"]]


async def test_an_abandoned_call_counts_and_a_refused_one_does_not(models, mock, model, on_token):
    mock.script(Fail(500), Answer(stall_after=0))
    spent = []
    request = ask(model, QUESTION)
    await failure(models.complete(request, on_token, lambda count, _: spent.append(count)))
    call = asyncio.create_task(models.complete(request, on_token, lambda count, _: spent.append(count)))
    await until(lambda: len(mock.requests) == 2)
    call.cancel()
    await asyncio.wait([call])
    assert spent == [1000]


async def test_a_budget_holds_without_the_providers_count(project, mock):
    mock.answer = lambda request: Answer("a" * 300, has_usage=False)
    agent = await project.open(f"\n        budget: {{tokens: 100}}{flows.agent()}")
    first, second = [await agent.invoke("hook", {"user": "a", "message": "Hi"}) for _ in range(2)]
    assert (first.output["usage"]["estimated"], (await agent.trace(first.id))["tokens"]) == (True, 101)
    assert (second.error["code"], len(mock.requests)) == ("budget_exceeded", 1)


async def test_a_crash_during_a_call_with_a_budget_loses_no_run(project, mock):
    mock.script(Answer(stall_after=0))
    await project.open(f"\n        budget: {{tokens: 100}}{flows.agent()}")
    body = {"trigger": "hook", "input": {"user": "a", "message": "Hi"}}
    started = await project.api("POST", "/runs", body, wait=False)
    await until(lambda: mock.requests)
    agent = await project.crash()
    assert (await agent.result(started.json()["id"])).response == "ok"


async def test_spans_mark_an_estimate_and_give_no_unknown_cost(project, mock):
    exporter, provider = InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    export_spans(await project.open(flows.agent()), provider)
    mock.script(Answer("abc", has_usage=False), Answer("abc", stop="max_tokens"))
    for _ in range(2):
        await flows.say(project, "Hi")
    estimated, cut = (span.attributes for span in exporter.get_finished_spans() if span.name == "chat test")
    assert estimated["headrace.usage.estimated"] and "headrace.cost.usd" not in estimated
    assert (cut["gen_ai.usage.output_tokens"], cut.get("headrace.usage.estimated")) == (5, None)
