"""What a conversation's input costs with the providers' prompt caches, over what it would cost without."""

import gzip
import json
import shutil
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from itertools import pairwise
from typing import Any

import yaml

from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.scenario import Bench, scenario
from headrace import starters
from headrace.project.folder import Project
from headrace.testing.runner import open_runner
from headrace.testing.sandbox import Subject, open_models
from headrace.testing.scenario import Reading, ScenarioStep, Setup
from tests.browser.pages import click, drive, fill
from tests.mock_models import Answer, Call, MockModels
from tests.mock_prompt_cache import PromptCache

MODELS = {
    "Anthropic": "anthropic:claude-sonnet-5-5",
    "OpenAI": "openai:gpt-5.6-terra",
    "Gemini": "gemini:gemini-3.8-flash",
}
TURNS = 50
Messages = list[dict[str, Any]]
_TOOLS = """
import json
from pathlib import Path
from typing import Any

from headrace import Context, tool

RESULTS = [iter(each) for each in json.loads((Path(__file__).parents[1] / "results.json").read_text())]
"""
_TOOL = """

@tool
async def {name}(ctx: Context, {parameters}) -> str:
    return next(RESULTS[int(ctx.customer.id)])
"""


@scenario()
async def prompt_cache(bench: Bench) -> None:
    """200 recorded conversations, and 50 turns of the starters. Needs --data."""
    if bench.options.data is None:
        raise BenchmarkError("Name the folder that holds airline.jsonl.gz with --data.")
    with gzip.open(bench.options.data / "airline.jsonl.gz") as lines:
        recorded = [json.loads(line)["messages"] for line in lines]
    pairs = [
        (question["content"], answer["content"])
        for messages in recorded
        for question, answer in pairwise(messages)
        if question["role"] == "user" and not answer.get("tool_calls")
    ][:TURNS]
    for name, model in MODELS.items():
        figures = await _replay(model, recorded[: bench.size(200, 5)])
        chat, support, window, clock = (_starter(each) for each in ("chat", "support", "chat", "support"))
        window.edit("chat", "history", memoryType="window")
        clock.write("playbooks/clock.md", "It is now {system.currentTime}.")
        figures["Chat starter"] = await _chat(model, chat, pairs)
        figures["Support starter"] = await _support(model, support, pairs)
        figures["Chat starter with a window of 10"] = await _chat(model, window, pairs)
        figures["Support starter that tells the time"] = await _support(model, clock, pairs)
        figures["Browser starter"] = await _browser(model, pairs[: bench.size(TURNS, 2)])
        figures["Factory starter"] = await _factory(model)
        bench.figures.record(name, figures)


def _starter(name: str) -> Headrace:
    server = Headrace()
    for path, source in starters.files_of(name).items():
        server.write(str(path), source.read_text())
    return server


def _configured(server: Headrace, model: str, mock: MockModels) -> Headrace:
    provider = {model.partition(":")[0]: {"baseUrl": mock.url, "apiKey": "for-the-stand-in"}}
    settings = yaml.safe_load((server.folder / "headrace.yaml").read_text()) or {}
    return server.configure(**settings | {"model": model, "providers": provider})


@asynccontextmanager
async def _serving(model: str, server: Headrace) -> AsyncIterator[tuple[MockModels, PromptCache]]:
    """Serve against a stand-in, and then bill all that it was sent."""
    cache = PromptCache()
    async with MockModels() as mock:
        async with _configured(server, model, mock):
            yield mock, cache
        for request in mock.requests:
            cache.charge(request)


async def _chat(model: str, server: Headrace, pairs: list[tuple[str, str]]) -> float:
    async with _serving(model, server) as (mock, cache):
        for question, answer in pairs:
            mock.script(answer)
            await server.exchange("chat", {"user_id": "a", "message": question}, {"response": answer})
    return float(cache.ratio())


async def _support(model: str, server: Headrace, pairs: list[tuple[str, str]]) -> float:
    async with _serving(model, server) as (mock, cache):
        for question, answer in pairs:
            # The model takes no route, so every message that the examples leave to it is answered from the pages.
            mock.answer = lambda request, answer=answer: Call("none") if "none" in request.tools else answer
            reply = await server.webhook("support", {"sessionId": "a", "message": question})
            expect(reply["status"], "completed", "The status of the support starter's run")
    return float(cache.ratio())


async def _browser(model: str, pairs: list[tuple[str, str]]) -> float:
    """Each message is one task in Chromium. The stand-in fills in the form in one reply, and then answers."""
    async with _serving(model, server := _starter("browser")) as (mock, cache):
        for question, _ in pairs:
            message = {"name": "Ada", "email": "ada@example.org", "message": question}
            fields = [fill(f'"{name.title()}"', text) for name, text in message.items()]
            drive(mock, [*fields, click('"Send"')], {"reference": "1"})
            await server.exchange("contact", message, {"reference": "1"})
    return float(cache.ratio())


async def _factory(model: str) -> float:
    """It runs on a manual clock, because its cycles are ten seconds apart."""
    cache = PromptCache()
    async with MockModels() as mock:
        mock.answer = lambda request: cache.charge(request) or '{"power": 50}'
        server = _configured(_starter("factory"), model, mock)
        async with (
            open_models(Project(server.folder)) as models,
            open_runner(Subject(server.folder, models=models), Setup()) as runner,
        ):
            for cycle in range(TURNS):
                reading = Reading(topic="oven/sensors/temperature", payload=150 + cycle)
                await runner.play(ScenarioStep(mqtt=[reading]))
                await runner.play(ScenarioStep(advance=10))
    shutil.rmtree(server.folder)
    expect(len(cache.calls), TURNS, "The factory starter's model calls")
    return float(cache.ratio())


async def _replay(model: str, recorded: list[Messages]) -> dict[str, float]:
    """An agent with default settings. The stand-in answers as the recorded model did, and the tools as theirs did."""
    server = Headrace("airline").write("tools/airline.py", _tools(recorded))
    server.edit("airline", "agent", systemPrompt=recorded[0][0]["content"], tools=list(_arguments(recorded)))
    results = [[each["content"] for each in messages if each["role"] == "tool"] for messages in recorded]
    server.write("results.json", json.dumps(results))
    starts = [0]
    async with _serving(model, server) as (mock, cache):
        for number, (_, *messages) in enumerate(recorded):
            if messages[-1]["role"] == "user":  # The customer's goodbye got no answer.
                messages.pop()
            elif messages[-1]["role"] == "tool":  # The customer was handed to a person.
                messages.append({"role": "assistant", "content": "Goodbye."})
            mock.script(*(_answer(each) for each in messages if each["role"] == "assistant"))
            for question in (each["content"] for each in messages if each["role"] == "user"):
                await server.webhook("airline", {"user": str(number), "message": question})
            sent = [request.messages for request in mock.requests[starts[-1] :]]
            history = [(each["role"], _as_sent(each)) for each in messages]
            expected = [history[:place] for place, (role, _) in enumerate(history) if role == "assistant"]
            expect(sent, expected, f"The histories of conversation {number}")
            starts.append(len(mock.requests))
    return {
        "Conversations finished, histories intact": len(recorded),
        "All conversations": cache.ratio(),
        "The dearest conversation": max(cache.ratio(start, end) for start, end in pairwise(starts)),
    }


def _as_sent(message: dict[str, Any]) -> str:
    return message["content"] or ("(no output)" if message["role"] == "tool" else "")


def _answer(message: dict[str, Any]) -> Answer:
    calls = [each["function"] for each in message.get("tool_calls") or ()]
    return Answer(message["content"] or "", [Call(each["name"], each["arguments"]) for each in calls])


def _arguments(recorded: list[Messages]) -> dict[str, set[str]]:
    names = defaultdict(set)
    for messages in recorded:
        for call in (call["function"] for each in messages for call in each.get("tool_calls") or ()):
            names[call["name"]] |= json.loads(call["arguments"]).keys()
    return names


def _tools(recorded: list[Messages]) -> str:
    """The data has no schemas, so each tool takes the arguments that it was ever given."""
    return _TOOLS + "".join(
        _TOOL.format(name=name, parameters=", ".join(f"{each}: Any = None" for each in sorted(arguments)))
        for name, arguments in _arguments(recorded).items()
    )
