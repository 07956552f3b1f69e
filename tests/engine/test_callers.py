"""A webhook's caller is told to try again only if its run is not stored, and is always told something."""

import asyncio

import pytest

from headrace import HeadraceError
from headrace.engine import ids
from headrace.engine.result_waiters import is_answered
from tests.processes import until

SAYING = """
    nodes: [{type: webhookTrigger, name: in}, {type: say, name: out, text: "{{input.body}}"}]
    edges: [{source: in, target: out}]
"""
SLOW_HANDLER = """
    @on(Event.TURN_END)
    async def linger(event):
        await asyncio.sleep(0.2)
"""


def fail_next_commit(engine):
    async def refuse(*_):
        del engine.store.commit
        raise HeadraceError("unavailable", "The disk is full.")

    engine.store.commit = refuse
    engine.state.set("test", "anything", 1)


async def stored_run(engine):
    return await until(lambda: next((run for run in engine.dispatcher.live.values() if run.stored), None))


async def test_a_stored_run_is_not_refused_when_a_later_commit_fails(project):
    project.tools(SLOW_HANDLER)
    engine = (await project.open(SAYING)).engine
    answer = asyncio.create_task(project.http.post("/webhook/in", json="hello"))
    await stored_run(engine)
    fail_next_commit(engine)
    assert ((await answer).status_code, answer.result().json().get("response")) == (200, "hello")


async def test_a_commit_that_fails_before_the_caller_has_begun_to_wait_is_a_refusal(project):
    agent = await project.open("""
        nodes: [{type: webhookTrigger, name: in}, {type: delay, name: pause, duration: 1}]
        edges: [{source: in, target: pause}]
    """)
    engine, trigger = agent.engine, agent.engine.trigger("in")
    waiting = engine.ask(None, trigger, trigger.as_input({}), is_answered, print)
    fail_next_commit(engine)
    await until(lambda: engine.journal.failure)
    with pytest.raises(HeadraceError, match="disk is full"):
        await waiting


async def test_a_run_that_failed_at_once_can_act_when_retried_after_a_failed_commit(project, site):
    project.tools(SLOW_HANDLER)
    agent = await project.open(f"""
        nodes:
          - {{type: trigger, name: go}}
          - {{type: function, name: once, code: "if (global.get('mended')) return msg; throw 'no'"}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}"}}
        edges: [{{source: go, target: once}}, {{source: once, target: post}}]
    """)
    engine = agent.engine
    await agent.invoke("go", {})  # Starts the sandbox, so that the next run ends at once.
    assert engine.start(engine.trigger("go"), {}).packed_row
    run_id = ids.show((await stored_run(engine)).id)
    fail_next_commit(engine)
    await until(lambda: not engine.is_serving)
    await until(lambda: engine.is_serving)
    engine.state.set("global", "mended", True)
    await agent.retry(run_id)
    assert ((await agent.result(run_id)).error, len(site.received)) == (None, 1)


async def test_an_answer_that_cannot_be_written_does_not_leave_its_caller_waiting(project):
    await project.open(SAYING)
    half_an_emoji = {"content": b"+2D0-", "headers": {"content-type": "text/plain; charset=utf-7"}}
    answer = await asyncio.wait_for(project.http.post("/webhook/in", **half_an_emoji), 2)
    assert (answer.status_code, "runId" in answer.json()) == (500, True)
