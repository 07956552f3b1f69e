"""One flow on every channel, in real processes that are killed while messages come, and come again.

HEADRACE_CHAT_KILLS=100 makes it longer.
"""

import asyncio
import json
import os
import random
import re
from collections import Counter
from contextlib import AsyncExitStack, suppress
from itertools import count

import httpx2
import pytest

from headrace import Agent
from headrace.common.values import unpack
from headrace.store import chat_queries
from tests.channels.mail import Mail
from tests.channels.slack import Slack
from tests.channels.stand_in import StandIn
from tests.channels.telegram import Telegram
from tests.channels.web import WebVisitors
from tests.channels.whatsapp import WhatsApp
from tests.mock_models import Call
from tests.processes import until

KILLS = int(os.environ.get("HEADRACE_CHAT_KILLS", 4))
MESSAGES_EACH = 6
FLOW = """
    budget: {modelCalls: 1000000}
    nodes:
      - {type: chatTrigger, name: chat, gather: 0.2}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
      - {type: simpleMemory, name: history}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
"""
TOOL = "@tool(approval=True, idempotent=True)\nasync def refund(orders: list[str]): return orders"


def numbers_in(text):
    return [int(number) for number in re.findall(r"\bm(\d+)\b", text)]


async def answer(request):
    """Names the messages that it answers. For every seventh, it first has staff approve a refund."""
    await asyncio.sleep(0.05)
    role, text, *_ = request.messages[-1]
    named = " ".join(f"m{number}" for number in numbers_in(text))
    needs_staff = role == "user" and any(number % 7 == 0 for number in numbers_in(text))
    return Call("refund", {"orders": named.split()}) if needs_staff else f"Answering {named}"


class Crowd:
    """People who write on each channel, and staff who approve everything."""

    def __init__(self, project, platforms):
        self.project, self.platforms, self.random = project, platforms, random.Random(17)
        self.written = {}
        """The numbers of each person's messages, by their channel and sender."""
        self._numbers = count(1)

    async def write(self, name, sender):
        platform = self.platforms[name]
        for _ in range(MESSAGES_EACH):
            self.written.setdefault((name, sender), []).append(number := next(self._numbers))
            await platform.write(sender, f"m{number}")
            if self.random.random() < 0.3:
                await platform.redeliver()
            await asyncio.sleep(self.random.choice((0, 0.1, 0.5)))

    async def approve(self, server):
        headers = {"authorization": f"Bearer {server.token}"}
        async with httpx2.AsyncClient(
            base_url=server.url, headers=headers, trust_env=False, timeout=40
        ) as http:
            while True:
                with suppress(httpx2.HTTPError, KeyError):
                    for each in (await http.get("/api/approvals")).json()["items"]:
                        await http.post(f"/api/approvals/{each['id']}", json={"approved": True})
                await asyncio.sleep(0.3)

    def answered(self, name, sender):
        return [number for text in self.platforms[name].texts(sender) for number in numbers_in(text)]


async def chat_through_kills(project, mock, start_processes, *, socket):
    mock.answer = answer
    kinds = {
        "site": WebVisitors(),
        "tg": Telegram(),
        "slack": Slack(socket=socket),
        "wa": WhatsApp(),
        "mail": Mail(),
    }
    async with AsyncExitStack() as stack:
        crowd = Crowd(project, {name: await stack.enter_async_context(each) for name, each in kinds.items()})
        project.settings(f"channels: {json.dumps({name: each.settings for name, each in kinds.items()})}")
        project.flow(FLOW)
        project.tools(TOOL)
        processes = await start_processes()
        for platform in kinds.values():
            platform.server_url = processes[0].url
            if isinstance(platform, StandIn):
                platform.refuse = lambda *_: asyncio.sleep(0.05)  # So that kills also come during sends.
        staff = asyncio.create_task(crowd.approve(processes[0]))
        stack.callback(staff.cancel)
        async with asyncio.TaskGroup() as people:
            for kill in range(KILLS):
                for name in kinds:
                    people.create_task(crowd.write(name, kill + 1))
                heard = len(mock.requests)
                await until(lambda heard=heard: len(mock.requests) > heard, 120)
                await asyncio.sleep(crowd.random.uniform(0, 1))
                await (victim := processes[kill % len(processes)]).kill()
                await victim.start()
        reader = await stack.enter_async_context(Agent.open(project.root, mode="read"))
        await expect_each_answered_once(crowd, reader.database)


async def expect_each_answered_once(crowd, database):
    async def cut_off():
        rows = await chat_queries.outbox(database, "unknown", 10_000)
        return {number for row, _ in rows for number in numbers_in(unpack(row.content)["text"])}

    async def missing():
        answered = {number for person in crowd.written for number in crowd.answered(*person)}
        return {number for each in crowd.written.values() for number in each} - answered - await cut_off()

    async def is_over():
        busy = "SELECT 1 FROM runs WHERE has_ended = 0 UNION SELECT 1 FROM outbox WHERE state <> 'unknown'"
        return not (await asyncio.sleep(0.2) or await missing() or await database.fetch(busy))

    with suppress(TimeoutError):
        await until(is_over, 90)
    assert await database.fetch("SELECT DISTINCT status FROM runs") == [("completed",)]
    assert await missing() == set()
    assert await database.fetch("SELECT COUNT(*) FROM runs") == [(sum(map(len, crowd.written.values())),)]
    for person, written in crowd.written.items():
        answered = crowd.answered(*person)
        assert Counter(answered) <= Counter(written), person
        at_once = [numbers_in(text) for text in crowd.platforms[person[0]].texts(person[1])]
        in_turn = [number for each in at_once if all(n % 7 for n in each) for number in each]
        assert in_turn == sorted(in_turn), person
    assert {name for name, _ in crowd.written} == set(crowd.platforms)
    print(
        f"{KILLS} kills, {sum(map(len, crowd.written.values()))} messages, {len(await cut_off())} of them unknown"
    )


@pytest.mark.slow
@pytest.mark.timeout(300 + 20 * KILLS)
async def test_every_message_is_answered_once_or_its_send_is_unknown(project, mock):
    async def start():
        return [await project.serve()]

    await chat_through_kills(project, mock, start, socket=True)
