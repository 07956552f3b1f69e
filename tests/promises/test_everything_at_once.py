"""Customers, a model that insists, lost answers, crashes and restores, mixed by a seed and held against a model.

HEADRACE_SEEDS sets how many seeds are played.
"""

import asyncio
import gc
import json
import os
import random
import re
from collections import Counter

import pytest
from aiohttp import web

from headrace.engine import ids
from headrace.engine.log import StoredRun
from tests.mock_models import Call, Fail
from tests.processes import until
from tests.promises.shop import (
    SIGNING_KEY,
    back_up,
    bearer,
    lose_the_answer,
    paid,
    restore,
    runs,
    with_refund_tool,
)

CUSTOMERS = ("ann", "bob", "cat")
FLOW = """
    nodes:
      - type: webhookTrigger
        name: chat
        responseMode: immediate
        authentication: {type: jwt, secret: "${env.JWT_KEY}"}
      - {type: aiAgent, name: agent, prompt: "{{chat.body.message}}", tools: [refund]}
      - {type: aiAgent, name: fallback, prompt: "{{chat.body.message}}", tools: [refund]}
      - {type: simpleMemory, name: history, sessionId: "{{chat.body.user}}"}
    edges:
      - {source: chat, target: agent}
      - {source: agent, port: error, target: fallback}
      - {source: history, target: agent, type: memory}
"""


@pytest.fixture(autouse=True)
def collect_cut_off_sockets():
    """While their warning is still ignored. At exit it would fail the whole test run."""
    yield
    gc.collect()


class World:
    """What has really happened, which is all that a truthful operator knows."""

    def __init__(self, project, mock, site, seed, has_once_key):
        self.project, self.site, self.chance = project, site, random.Random(seed)
        self._has_once_key = has_once_key
        self.accepted = {}
        """Each customer's messages that the present database must hold, in order."""
        self._sent = 0
        self._backup = None
        self._first_asker = {}
        mock.answer, site.answer = self._model, self._bank

    async def _model(self, request):
        """It tries again after any error, and is sometimes down."""
        await asyncio.sleep(self.chance.random() / 100)
        role, text = request.messages[-1]
        order = next(text for role, text in reversed(request.messages) if role == "user").split()[-1]
        tries = [role for role, _ in reversed(request.messages)].index("user") // 2
        if role == "user" or (tries < 2 and "receipt" not in text and "already" not in text):
            return Call("refund", {"order": order, "reason": f"try {self.chance.random()}"})
        return Fail(400) if self.chance.random() < 0.2 else "Done."

    async def _bank(self, request):
        order = paid(self.site)[-1]
        await asyncio.sleep(self.chance.random() / 100)
        luck = self.chance.random()
        if luck < 0.15:
            return lose_the_answer(request)
        return web.json_response({"receipt": f"for-{order}"}, status=502 if luck < 0.3 else 200)

    async def write(self):
        """Everyone names the same history. With a onceKey, they also ask for orders that were asked for before."""
        customer, self._sent = self.chance.choice(CUSTOMERS), self._sent + 1
        order = f"order{self._sent}"
        if self._has_once_key and self._first_asker and self.chance.random() < 0.4:
            order = self.chance.choice(list(self._first_asker))
        self._first_asker.setdefault(order, customer)
        message = f"secret-of-{customer} {self._sent} {order}"
        headers = bearer(customer) | {"idempotency-key": str(self._sent)}
        for _ in range(self.chance.choice((1, 1, 2))):  # A double click.
            sent = await self.project.http.post(
                "/webhook/chat", json={"user": "ann", "message": message}, headers=headers
            )
            assert sent.status_code == 202
        self.accepted.setdefault(customer, []).append(message)

    async def operate(self):
        """Returns whether every run has ended."""
        listed = await runs(self.project)
        for run in (run for run in listed if run["status"] == "uncertain"):
            for effect in (await self.project.agent.trace(run["id"]))["effects"]:
                if effect["status"] == "uncertain":
                    happened = effect["arguments"]["order"] in paid(self.site)
                    verdict = {"happened": happened, "effect": effect["key"], "result": "receipt from staff"}
                    await self.project.api("POST", f"/runs/{run['id']}/resolve", verdict)
        return all(run["status"] in ("completed", "failed") for run in listed)

    async def crash(self):
        await self._cut_off()
        await self.project.open()

    async def back_up(self):
        self._backup = await back_up(self.project), {name: [*each] for name, each in self.accepted.items()}

    async def restore(self):
        if self._backup:
            await self._cut_off()
            await restore(self.project, self._backup[0])
            self.accepted, self._backup = self._backup[1], None
            self._first_asker.clear()  # A lost disk takes the onceKeys since the backup with it.
            await self.project.open()

    async def _cut_off(self):
        """Nothing more is stored or started. What has left already still arrives."""
        agent = self.project.agent
        if hasattr(self.project, "cluster"):
            await agent.database.fetch("UPDATE lanes SET lease = 0 WHERE lease IS NOT NULL")
        else:
            agent.engine.journal.failure = "crashed"
            agent.engine.journal._writer and agent.engine.journal._writer.cancel()
            agent.engine.dispatcher.abandon()
        agent.drain_seconds = 0
        await self.project.close()
        await asyncio.sleep(0.1)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("seed", range(int(os.environ.get("HEADRACE_SEEDS", 4))))
async def test_nothing_is_lost_repeated_leaked_or_reordered(project, mock, site, monkeypatch, seed):
    monkeypatch.setenv("JWT_KEY", SIGNING_KEY)
    has_once_key = seed % 2 == 1
    with_refund_tool(project, site, 'once_key="{{order}}"' * has_once_key)
    world = World(project, mock, site, seed, has_once_key)
    await project.open(FLOW)
    moves = {world.write: 12, world.operate: 3, world.crash: 1.5, world.back_up: 1, world.restore: 1}
    for move in random.Random(seed).choices(list(moves), list(moves.values()), k=50):
        await move()
        await asyncio.sleep(world.chance.random() / 50)
    await until(world.operate, 300)

    assert set(Counter(paid(site)).values()) == {1}
    for request in mock.requests:
        assert len(set(re.findall(r"secret-of-\w+", json.dumps(request.body)))) == 1
    traces = [await project.agent.trace(run["id"]) for run in await runs(project)]
    receipts = {
        (effect["result"]["receipt"], trace["customer"])
        for trace in traces
        for effect in trace["effects"]
        if effect["kind"] == "tool" and isinstance(effect.get("result"), dict)
    }
    assert len(receipts) == len({receipt for receipt, _ in receipts})
    for customer, messages in world.accepted.items():
        own = [trace for trace in traces if trace["customer"] == customer]
        assert [trace["input"]["body"]["message"] for trace in own] == messages
        assert {message.split()[-1] for message in messages} <= set(paid(site))
        [history] = (await project.api("GET", "/sessions/ann", customer=customer)).json()["items"]
        stored = [each["content"] for each in history["messages"] if each["role"] == "user"]
        assert sorted(stored) == sorted(messages)
        # A turn that has waited for an operator joins the history when it ends.
        undisturbed = [
            trace["input"]["body"]["message"] for trace in own if not await _has_waited(project, trace)
        ]
        assert [message for message in stored if message in undisturbed] == undisturbed


async def _has_waited(project, trace):
    run = await StoredRun.load(project.agent.engine.store, ids.read(trace["id"]))
    return any(record.phase == "unknown" for record in run.records)
