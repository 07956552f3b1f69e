"""Crashes one conversation at the boundaries of its commits, while it passes through every kind of wait."""

import asyncio
import os
from itertools import count

import pytest

from headrace.common.values import unpack
from headrace.config.channels import Notices
from headrace.engine import operator
from headrace.store import chat_queries
from headrace.store.chats import HandoverRow
from tests.channels.test_permissions import QUESTION, TOOLS, paid, refund
from tests.engine.test_crashes import Fuse
from tests.mock_models import Call
from tests.processes import until

STRIDE = int(os.environ.get("HEADRACE_CRASH_STRIDE", 13))
NOTICES = Notices()
FLOW = """
    nodes:
      - {type: chatTrigger, name: chat, channels: [chat], gather: 0}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}", tools: [refund]}
      - {type: simpleMemory, name: history}
      - {type: handover, name: person}
      - {type: sendMessage, name: tell, channel: team, to: ops, text: Refunding.}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: person, target: agent, type: tool}
      - {source: tell, target: agent, type: tool}
"""
ANSWERS = [QUESTION, NOTICES.pending, NOTICES.handover, "Here I am.", "Done.", "Done."]


def answer(request):
    calls = {"refund": [refund(), Call("tell")], "person": Call("person")}
    return calls.get(request.messages[-1][1], "Done.")


async def said(project, chat="chat/1"):
    page = await chat_queries.messages(project.agent.database, chat, 100)
    return [unpack(row.content)["text"] for row, _ in reversed(page) if row.sender != "customer"]


async def converse(project, relay):
    """After a crash it begins again, as a platform delivers again and staff click again."""
    agent = project.agent

    async def until_said(total):
        async def has_said():
            for run in (await project.api("GET", "/runs", status="uncertain")).json()["items"]:
                await agent.resolve(run["id"], bool(paid(project)), "Paid.")
            return len(await said(project)) >= total

        await until(has_said, 20)
        await relay.settle()

    for total, text in enumerate(("refund", "yes", "person"), 1):
        await relay.write(text, id=text)
        await until_said(total)
    [handover] = await agent.engine.store.find(HandoverRow)
    if handover.status == "open":
        await operator.write_to_customer(agent.engine, handover.id, "m1", "Here I am.", None)
        await relay.write("Thanks", id="thanks")
        await operator.hand_back(agent.engine, handover.id, None, None)
    await until_said(5)
    if await relay.approvals():
        await relay.decide(True)
    await until_said(6)


async def converse_until_crash(project, relay, nth):
    """Returns whether it crashed before the end."""
    agent = await project.open()
    fuse = Fuse(agent.engine, nth)
    tasks = [asyncio.create_task(each) for each in (converse(project, relay), fuse.blown.wait())]
    done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in done:
        task.result()
    if fuse.blown.is_set():
        agent.engine.journal.failure, agent.drain_seconds = "crashed", 0
        agent.engine.journal._writer.cancel() if agent.engine.journal._writer else None
    await project.close()
    return fuse.blown.is_set()


@pytest.mark.slow
@pytest.mark.timeout(900)
async def test_each_message_is_said_once_and_the_action_happens_once(project, relay, mock):
    mock.answer = answer
    project.tools(TOOLS % "confirm=True, approval=True")
    project.flow(FLOW)
    for nth in count(1, STRIDE):
        relay.sent.clear()
        for file in (*project.root.glob(".headrace/headrace.db*"), *project.root.glob("tools/*.log")):
            file.unlink()
        has_crashed = await converse_until_crash(project, relay, nth)
        await project.open()
        await converse(project, relay)
        assert (await said(project), await said(project, "team/ops")) == (ANSWERS, ["Refunding."]), nth
        assert paid(project) == ["A1 20"], nth
        assert len(relay.sent) <= len(ANSWERS) + 1 <= len(relay.sent) + len(await relay.outbox("unknown")), (
            nth
        )
        await project.close()
        if not has_crashed:
            break
    assert nth > 40
