"""Routes Banking77's test messages through real flows, whose examples come from its training messages."""

import json
import random
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean

from benchmarks.harness.scenario import Bench, scenario
from benchmarks.knowledge.projects import records
from headrace.engine.effects import Stage
from headrace.testing.observer import Observer
from headrace.testing.sandbox import Subject, open_sandbox
from headrace.testing.scenario import Answer
from headrace.testing.stubs import StubMiddleware

Texts = dict[str, list[str]]
"""By intent."""
TAKEN, RIGHT = "Routed with no model call (%)", "Of those, right (%)"


@scenario()
async def many_intents(bench: Bench) -> None:
    """Routing among Banking77's 77 intents, by ten examples of each."""
    train, test = _by_intent(bench, "train"), _by_intent(bench, "test")
    messages = [(text, intent) for intent, texts in test.items() for text in texts[: bench.size(None, 2)]]
    draws = [("The first ten", {intent: texts[:10] for intent, texts in train.items()})]
    for seed in range(bench.size(3, 1)):
        rng = random.Random(seed)
        draws.append(("Ten at random", {intent: rng.sample(texts, 10) for intent, texts in train.items()}))
    for title, examples in draws:
        chosen, seconds = await _route(examples, [text for text, _ in messages])
        shares = _shares(chosen, [intent for _, intent in messages])
        bench.figures.record(title, shares | {"A run, CPU (ms)": seconds / len(messages) * 1e3})


@scenario()
async def few_intents(bench: Bench) -> None:
    """Routing among two or three intents, where most messages fit none."""
    train, test = _by_intent(bench, "train"), _by_intent(bench, "test")
    trivia = [each["text"] for each in records(bench, "xquad-en-questions")]
    for edges, count in ((2, 3), (2, 10), (3, 5)):
        rng = random.Random(0)
        chosen, wanted, near, far = [], [], [], []
        for _ in range(bench.size(20, 1)):
            intents = rng.sample(sorted(train), edges)
            own = [(text, intent) for intent in intents for text in rng.sample(test[intent], 15)]
            others = [rng.choice(test[intent]) for intent in sorted(test) if intent not in intents]
            examples = {intent: rng.sample(train[intent], count) for intent in intents}
            routes, _ = await _route(examples, [*(text for text, _ in own), *others, *rng.sample(trivia, 20)])
            chosen += routes[: len(own)]
            wanted += [intent for _, intent in own]
            near += routes[len(own) : -20]
            far += routes[-20:]
        forced = {
            "Other banking messages that take an edge (%)": 100 * mean(map(bool, near)),
            "Unrelated questions that take an edge (%)": 100 * mean(map(bool, far)),
        }
        bench.figures.record(f"{edges} edges of {count} examples", _shares(chosen, wanted) | forced)


def _by_intent(bench: Bench, part: str) -> Texts:
    texts = defaultdict(list)
    for each in records(bench, f"banking77-{part}"):
        texts[each["intent"]].append(each["text"])
    return texts


def _shares(chosen: list[str | None], wanted: list[str]) -> dict[str, float]:
    taken = [one == other for one, other in zip(chosen, wanted, strict=True) if one]
    return {TAKEN: 100 * len(taken) / len(wanted), RIGHT: 100 * mean(taken)}


async def _route(examples: Texts, messages: list[str]) -> tuple[list[str | None], float]:
    """The intent that each message went to, or None where the model was asked, and the CPU seconds of the runs."""
    answers = [{"type": "say", "name": intent, "text": intent} for intent in examples]
    edges = [
        {"source": "start", "target": intent, "prompt": intent, "examples": texts}
        for intent, texts in examples.items()
    ]
    flow = json.dumps({"nodes": [{"type": "trigger", "name": "start"}, *answers], "edges": edges})
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "headrace.yaml").write_text("model: openai:scripted")
        async with open_sandbox(Subject(Path(folder), {"flows/desk.yaml": flow})) as (agent, _):
            model = StubMiddleware(Observer(), {}, is_live=False)
            agent.engine.middleware[Stage.STUB] = model.perform
            await agent.warm_up()
            chosen, began = [], time.process_time()
            for message in messages:
                model.answers = [Answer(route="none")]
                run = await agent.invoke("start", message)
                assert not run.error, run.error
                chosen.append(run.response)
            return chosen, time.process_time() - began
