"""Narrow moments and far limits, at which a run could be lost, started twice or left hanging."""

import asyncio
from datetime import timedelta

import pytest

from headrace import HeadraceError
from headrace.cluster import bus, client, partition_runner, worker
from headrace.cluster.placement import SINGLETON
from headrace.common import limits
from headrace.engine import crash_loops
from tests.cluster.relay import Relay
from tests.cluster.test_sharing import CHAT, COUNTER, posting, saying, start
from tests.processes import until


@pytest.fixture
async def relay(project, postgres):
    async with Relay(postgres.port) as relay:
        relay.url = postgres.url.replace(f":{postgres.port}/", f":{relay.port}/")
        yield relay
        await project.dispose()


async def workflow_of(agent, partition):
    temporal = agent.connections.temporal
    return (await temporal.client()).get_workflow_handle(f"{temporal.partitions_queue}-{partition}")


async def test_a_run_whose_commit_went_unanswered_is_not_refused(project, site, relay):
    await project.open(posting(site))
    server = await project.join(serversWork=False, database=relay.url)
    relay.lose_answer_to(b"COMMIT")
    assert ((await server.invoke("go", "x")).status, len(site.received)) == ("completed", 1)


async def test_the_caller_of_a_stored_run_is_not_told_to_try_again(project, postgres, monkeypatch):
    project.configure(serversWork=False)
    agent = await project.open("nodes: [{type: webhookTrigger, name: in}]")
    monkeypatch.setattr(limits, "REPLY_SECONDS", 1)
    monkeypatch.setattr(client, "_OUTAGE_SECONDS", 0)
    caller = asyncio.create_task(project.http.post("/webhook/in", json={}))
    await until(lambda: agent.engine.waiters.awaited)
    postgres.kill()
    try:
        reply = await caller
    finally:
        await asyncio.to_thread(postgres.start)
    assert (reply.status_code, reply.json().get("status")) == (202, "running")


async def test_work_goes_on_when_connections_fall_silent(project, relay, monkeypatch):
    monkeypatch.setattr(bus, "_PING_SECONDS", 0.5)
    project.configure(serversWork=False)
    agent = await project.open(saying("hello"))
    await project.join(serversWork=True, database=relay.url)
    await agent.invoke("go")
    relay.fall_silent()
    assert (await agent.result(await start(agent, "go", None), timeout=30)).status == "completed"


@pytest.mark.parametrize("may_pass", [True, False])
async def test_a_run_that_could_not_be_read_is_tried_again(project, monkeypatch, may_pass):
    monkeypatch.setattr(partition_runner, "_UNREADABLE_SECONDS", 0.2)
    project.configure(serversWork=False)
    agent = await project.open(saying("old"))
    run, old = await start(agent, "go", None), agent.engine.graph.version
    project.flow(saying("new"))
    await agent.deploy()
    read, faults = type(agent.engine.versions).sources, [HeadraceError("unavailable", "", transient=may_pass)]

    async def fail_once(versions, version):
        if version == old and faults:
            raise faults.pop()
        return await read(versions, version)

    monkeypatch.setattr(type(agent.engine.versions), "sources", fail_once)
    await project.join(serversWork=True)
    assert ((await agent.result(run, timeout=20)).response, faults) == ("old", [])


async def test_a_backlog_costs_temporal_one_signal(project):
    project.configure(serversWork=False)
    agent = await project.open(saying("hello"))
    runs = [await start(agent, "go", None, "s") for _ in range(20)]
    await agent.engine.quiet()
    [(partition,)] = await agent.database.fetch("SELECT id FROM lanes")
    history = await (await workflow_of(agent, partition)).fetch_history()
    assert sum(each.HasField("workflow_execution_signaled_event_attributes") for each in history.events) == 1
    await project.join(serversWork=True)
    assert (await agent.result(runs[-1])).response == "hello"


async def test_a_new_failover_time_reaches_the_owner(project):
    await project.open(COUNTER)
    project.configure(failover=45)
    agent = await project.open()
    await agent.invoke("count", {})
    [activity] = (await (await workflow_of(agent, SINGLETON)).describe()).raw_description.pending_activities
    assert activity.activity_options.heartbeat_timeout.ToTimedelta() == timedelta(seconds=45)


async def test_a_partition_with_too_many_runs_at_work_takes_no_more(project, site, monkeypatch):
    monkeypatch.setattr(limits, "ACTIVE_RUNS", 3)
    answered, answer = asyncio.Event(), site.answer

    async def hold_back(request):
        return await answered.wait() and answer(request)

    async def status():
        return (await project.api("POST", "/runs", {"trigger": "go", "input": "x"}, wait=False)).status_code

    site.answer = hold_back
    await project.open(
        posting(site).replace("nodes:", "nodes:\n          - {type: function, name: f, code: flow}")
    )
    for number in (1, 2, 3):
        assert await status() == 200
        await until(lambda: len(site.received) == number)  # noqa: B023
    assert await status() == 429
    answered.set()

    async def takes_runs():
        return await status() == 200

    await until(takes_runs)


async def test_a_conversation_that_waits_in_a_flow_of_the_owner_goes_on_there(project):
    asking = """
        nodes:
          - {type: say, name: ask, text: "How many?", humanInTheLoop: true}
          - {type: function, name: add, code: "flow.set('n', 1); return {n: flow.get('n')}"}
        edges: [{source: ask, target: add}]
    """
    project.flow(asking, "asking")
    agent = await project.open("""
        nodes: [{type: trigger, name: go}, {type: jumpToNode, name: jump, targetNodeId: ask}]
        edges: [{source: go, target: jump}]
    """)
    await agent.invoke("go", "hi", session_id="s")
    project.flow(saying("no longer leads there"))
    await agent.deploy()
    run = await agent.invoke("go", "one", session_id="s")
    assert (run.error, run.output) == (None, {"n": 1})


async def test_the_defaults_of_a_database_do_not_weaken_its_sessions(project, postgres):
    postgres.query("ALTER ROLE headrace SET default_transaction_isolation = 'repeatable read'")
    try:
        agent = await project.open()
        assert await agent.database.fetch("SHOW transaction_isolation") == [("read committed",)]
    finally:
        postgres.query("ALTER ROLE headrace RESET ALL")


async def test_a_database_that_cannot_hold_all_text_is_refused(project, postgres):
    postgres.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    project.configure(database=postgres.url.removesuffix("postgres") + "latin")
    with pytest.raises(HeadraceError, match="LATIN1"):
        await project.open()


async def test_a_process_that_freezes_within_a_statement_loses_its_locks(project, monkeypatch):
    monkeypatch.setattr(bus, "_PING_SECONDS", 0.5)
    agent = await project.open(saying("hello"))
    frozen = await agent.database.connect()
    try:
        await frozen.execute("BEGIN; LOCK lanes")
        await frozen.prepare(
            "SELECT 1"
        )  # PostgreSQL now waits for the rest, and does not count that as idle.
        assert (await asyncio.wait_for(agent.invoke("go"), 20)).response == "hello"
    finally:
        frozen.terminate()


async def test_a_worker_that_alone_has_no_database_lets_others_have_its_partitions(
    project, mock, relay, monkeypatch
):
    monkeypatch.setattr(worker, "_WITHOUT_DATABASE_SECONDS", 0)
    project.configure(serversWork=False, failover=3)
    agent = await project.open(CHAT)
    cut_off = await project.join(serversWork=True, database=relay.url)
    cut_off.drain_seconds = 0

    async def answer(request):
        await relay.cut()
        return "hello"

    mock.answer = answer
    held = await start(agent, "in", {"user": "a", "text": "hi"})
    await until(lambda: not cut_off.engine.is_serving)
    new = await start(agent, "in", {"user": "b", "text": "hi"})
    await project.join(serversWork=True)
    assert [(await agent.result(run, timeout=20)).response for run in (held, new)] == ["hello", "hello"]


async def test_runs_that_may_have_killed_their_worker_are_tried_one_at_a_time(project, mock, monkeypatch):
    monkeypatch.setattr(crash_loops, "_SUSPECT_CALLS_AFTER", -99)
    at_once = []

    async def answer(request):
        number = len(mock.requests)
        await asyncio.sleep(1 if number > 2 else 60)
        at_once.append(len(mock.requests))
        return "hello"

    mock.answer = answer
    agent = await project.open(CHAT)
    runs = [await start(agent, "in", {"user": user, "text": "hi"}) for user in "ab"]
    await until(lambda: len(mock.requests) == 2)
    agent = await project.crash()
    assert [(await agent.result(run)).response for run in runs] == ["hello", "hello"]
    assert at_once == [3, 4]
