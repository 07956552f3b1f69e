"""An agent with a history, then a request that sends its reply. Only an unknown outcome may hold up later turns."""

import asyncio

import pytest
from aiohttp import web

from tests.processes import until
from tests.promises.shop import back_up, lose_the_answer, restore, runs, say, settled

REPLYING = """
    nodes:
      - {type: webhookTrigger, name: chat, responseMode: immediate}
      - {type: aiAgent, name: agent, prompt: "{{input.message}}"}
      - {type: simpleMemory, name: history, sessionId: "{{chat.body.user}}"}
      - {type: httpRequest, name: send, method: POST, url: "URL", body: {text: "{{agent.response}}"}, MORE}
    edges:
      - {source: chat, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: agent, target: send}
"""


@pytest.fixture
def replying(mock, site):
    mock.answer = lambda request: "You are welcome."
    return lambda more="": REPLYING.replace("URL", site.url).replace("MORE", more)


async def statuses(project, count):
    return [run["status"] for run in await settled(project, count)]


async def test_equal_replies_are_all_sent(project, site, replying):
    site.answer = lambda request: asyncio.sleep(0.05, web.Response())
    await project.open(replying())
    await asyncio.gather(*(say(project, user, "Thanks") for user in ("ann", "bob") * 4))
    assert (await statuses(project, 8), len(site.received)) == (["completed"] * 8, 8)


async def test_a_reply_that_waits_for_its_next_try_does_not_refuse_an_equal_one(project, site, replying):
    site.answer = lambda request: web.Response(status=429)
    await project.open(replying("retry: {attempts: 2, backoff: 1h}"))
    await say(project, "ann", "Thanks")
    await until(lambda: site.received)
    site.answer = lambda request: web.Response()
    await say(project, "ann", "Thanks again")

    async def second_status():
        listed = await runs(project)
        return len(listed) == 2 and listed[1]["status"] != "running" and listed[1]["status"]

    assert await until(second_status) == "completed"


async def test_a_refused_reply_can_be_retried_once_the_earlier_one_is_resolved(project, site, replying):
    site.answer = lose_the_answer
    await project.open(replying())
    await say(project, "ann", "Thanks")
    await settled(project)
    site.answer = lambda request: web.Response()
    await say(project, "ann", "Thanks")
    await say(project, "bob", "Thanks")
    assert await statuses(project, 3) == ["uncertain", "failed", "completed"]
    first, second, _ = await runs(project)
    await project.agent.retry(second["id"])
    assert await statuses(project, 3) == ["uncertain", "failed", "completed"]
    await project.agent.resolve(first["id"], False)
    await settled(project)
    await project.agent.retry(second["id"])
    assert await statuses(project, 3) == ["completed"] * 3
    assert len(site.received) == 4


async def test_equal_replies_that_are_queued_at_a_crash_are_sent(project, mock, site, replying):
    site.answer = lambda request: asyncio.sleep(100)
    project.settings("limits: {callsPerDestination: 1}")
    await project.open(replying())
    await say(project, "bob", "Thanks")
    await until(lambda: site.received)
    for _ in range(4):
        await say(project, "ann", "Thanks")
    await until(lambda: len(mock.requests) == 5)
    await project.agent.engine.journal.commit()
    site.answer = lambda request: web.Response()
    await project.crash()
    assert await statuses(project, 5) == ["uncertain"] + ["completed"] * 4


async def test_an_equal_reply_is_sent_after_a_restore(project, site, replying):
    await project.open(replying())
    await say(project, "ann", "Thanks")
    await settled(project)
    await restore(project, await back_up(project))
    await project.open()
    await say(project, "ann", "Thanks")
    assert await statuses(project, 2) == ["completed"] * 2


async def test_equal_calls_in_a_batch_are_all_made(project, site, replying):
    flow = replying().replace(
        "    edges:",
        '      - {type: forEach, name: each, items: "{{[1,2,3,4]}}", concurrency: 4}\n    edges:',
    )
    flow = flow.replace(
        "{source: agent, target: send}",
        "{source: agent, target: each}\n      - {source: each, target: send, port: item}",
    )
    await project.open(flow)
    await asyncio.gather(*(say(project, "ann", "Thanks") for _ in range(3)))
    assert (await statuses(project, 3), len(site.received)) == (["completed"] * 3, 12)
    site.answer = lambda request: lose_the_answer(request) if len(site.received) == 14 else web.Response()
    await say(project, "ann", "Thanks")
    assert (await statuses(project, 4))[-1] == "uncertain"
    await project.crash()
    await say(project, "ann", "Thanks")
    assert ((await statuses(project, 5))[-1], len(site.received)) == ("failed", 14)
    await project.agent.resolve((await runs(project))[3]["id"], True, {})
    await settled(project)
    await say(project, "ann", "Thanks")
    assert ((await statuses(project, 6))[3::2], len(site.received)) == (["completed"] * 2, 20)


async def test_equal_replies_wait_for_their_own_approvals(project, site, replying):
    project.tools("@tool(approval=True)\ndef send(text: str): return 1")
    flow = replying()
    line = next(each for each in flow.splitlines() if "httpRequest" in each)
    await project.open(
        flow.replace(line, "      - {type: tool, name: send, toolName: send, parameters: {text: hi}}")
    )
    for _ in range(2):
        await say(project, "ann", "Thanks")
    assert await statuses(project, 2) == ["approval"] * 2
    for each in (await project.api("GET", "/approvals")).json()["items"]:
        await project.agent.decide(each["id"], True)
    assert await statuses(project, 2) == ["completed"] * 2


async def test_an_uncertain_action_before_the_agent_does_not_refuse_later_turns(project, site):
    await project.open(f"""
        nodes:
          - {{type: webhookTrigger, name: chat}}
          - {{type: httpRequest, name: typing, method: POST, url: "{site.url}", body: Typing}}
          - {{type: aiAgent, name: agent, prompt: "{{{{chat.body.message}}}}"}}
          - {{type: simpleMemory, name: history, sessionId: "{{{{chat.body.user}}}}"}}
        edges:
          - {{source: chat, target: typing}}
          - {{source: typing, target: agent}}
          - {{source: history, target: agent, type: memory}}
    """)
    site.answer = lambda request: web.Response(status=502)
    await say(project, "ann", "Thanks")
    await settled(project)
    site.answer = lambda request: web.Response()
    await say(project, "ann", "Other question")
    assert await statuses(project, 2) == ["uncertain", "completed"]
