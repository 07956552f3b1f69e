"""Under a flood, work queues fairly behind bounds, and what cannot be taken is refused."""

import asyncio
import gc
import random
import tracemalloc

import pytest
from aiohttp import web

from headrace import HeadraceError
from headrace.common import limits
from headrace.engine.call_slots import CallSlots
from headrace.engine.fair_semaphore import FairSemaphore
from tests.processes import until
from tests.promises.shop import CHAT, paid, runs, settled


class Held:
    """An answer that waits until `release`."""

    def __init__(self):
        self._event = asyncio.Event()
        self.release = self._event.set

    async def __call__(self, request):
        await self._event.wait()
        return web.json_response({})


def posting(site, trigger="go", method="POST"):
    return f"""
        nodes:
          - {{type: trigger, name: {trigger}}}
          - {{type: httpRequest, name: post, method: {method}, url: "{site.url}", body: {{order: "{{{{input}}}}"}}}}
        edges: [{{source: {trigger}, target: post}}]
    """


async def start(project, trigger, input, **more):
    return await project.api("POST", "/runs", {"trigger": trigger, "input": input, **more}, wait=False)


async def flood(project, site, count=12):
    project.settings("limits: {callsPerDestination: 3}")
    site.answer = held = Held()
    await project.open(posting(site))
    for order in range(count):
        await start(project, "go", order)
    await until(lambda: len(site.received) == 3)
    return held


async def test_actions_queue_for_their_destination_so_a_crash_leaves_few_in_doubt(project, site):
    held = await flood(project, site)
    await project.crash()
    held.release()
    statuses = [run["status"] for run in await settled(project)]
    assert (statuses.count("uncertain"), statuses.count("completed")) == (3, 9)
    assert sorted(paid(site)) == [*range(12)]


async def test_a_stop_starts_no_queued_action_and_leaves_none_in_doubt(project, site):
    held = await flood(project, site)
    asyncio.get_running_loop().call_later(1, held.release)
    await project.close()
    assert len(site.received) == 3
    await project.open()
    assert {run["status"] for run in await settled(project)} == {"completed"}
    assert sorted(paid(site)) == [*range(12)]


async def test_a_queued_action_can_be_cancelled(project, site):
    held = await flood(project, site, 4)
    [waiting] = {0, 1, 2, 3} - set(paid(site))
    await project.agent.cancel(run_id := (await runs(project))[waiting]["id"])
    assert (await project.agent.result(run_id)).status == "cancelled"
    held.release()
    await settled(project)
    assert len(site.received) == 3


async def test_another_flow_does_not_wait_behind_a_backlog(project, site):
    project.flow(posting(site, "other"), "other")
    held = await flood(project, site, 30)
    await start(project, "other", "urgent")
    slots = project.agent.engine.service(CallSlots)._semaphores[site.url]
    await until(lambda: "other" in slots._waiting)
    held.release()
    await settled(project)
    assert paid(site).index("urgent") < 9


@pytest.mark.parametrize("seed", range(20))
async def test_the_fair_semaphore_keeps_its_bound_and_each_groups_order(seed):
    chance, semaphore, served, inside = random.Random(seed), FairSemaphore(3), [], set()

    async def work(number, group):
        await semaphore.acquire(group // 2, group)
        try:
            served.append((group, number))
            inside.add(number)
            assert len(inside) <= 3
            for _ in range(chance.randrange(3)):
                await asyncio.sleep(0)
        finally:
            inside.discard(number)
            semaphore.release()

    tasks = [asyncio.create_task(work(number, chance.randrange(5))) for number in range(60)]
    for task in chance.sample(tasks, 15):
        await asyncio.sleep(0)
        task.cancel()
    ends = await asyncio.gather(*tasks, return_exceptions=True)
    assert not any(isinstance(end, Exception) for end in ends) and semaphore.in_use == 0
    assert sorted(served, key=lambda each: each[0]) == sorted(served)


@pytest.mark.parametrize(("input", "bound"), [("x", "runs"), ("x" * 100_000, "data"), ([[]] * 2000, "data")])
async def test_a_flow_or_customer_at_its_limit_leaves_room_for_the_others(
    project, site, monkeypatch, input, bound
):
    monkeypatch.setattr(limits, "ACTIVE_RUNS", 40)
    project.settings("limits: {waitingMegabytes: 2}")
    project.flow(posting(site, "other"), "other")
    site.answer = Held()
    await project.open(posting(site))

    async def accepted_until_refused(trigger, **more):
        for count in range(41):
            if not (response := await start(project, trigger, input, **more)).is_success:
                assert response.status_code == 429 and bound in response.json()["error"]
                return count
        pytest.fail("Nothing was refused.")

    assert await accepted_until_refused("go", customer="ann")
    assert await accepted_until_refused("go")
    assert await accepted_until_refused("other")


async def test_a_refused_input_is_freed_at_once(project, site):
    project.settings("limits: {waitingMegabytes: 2}")
    site.answer = Held()
    agent = await project.open(posting(site))
    await start(project, "go", "x" * 2_000_000)
    gc.disable()
    tracemalloc.start()
    try:
        for number in range(20):
            with pytest.raises(HeadraceError, match="too much data"):
                await agent.invoke("go", f"{number}" + "x" * 1_000_000)
        assert tracemalloc.get_traced_memory()[0] < 5_000_000
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_stored_runs_come_back_only_as_memory_allows(project, site):
    site.answer = held = Held()
    await project.open(posting(site, method="GET"))
    for order in range(20):
        await start(project, "go", f"{order} {'x' * 200_000}")
    project.settings("limits: {waitingMegabytes: 2}")
    agent = await project.crash()
    assert 0 < len(agent.engine.dispatcher.live) <= 6
    held.release()
    assert {run["status"] for run in await settled(project)} == {"completed"}


async def test_many_crashes_keep_a_historys_order_and_slow_nobody(project, mock, site):
    project.tools("@tool\ndef refund(): ...")
    project.flow(posting(site, method="GET"), "looking")
    mock.answer, site.answer = lambda request: asyncio.Event().wait(), Held()
    await project.open(CHAT)
    for number in range(20):
        await start(project, "go", number)
    for number in range(1, 7):
        await start(project, "chat", {"user": "ann", "message": str(number)})
        await until(lambda: len(site.received) == 20 and mock.requests)
        if number == 6:
            mock.answer = lambda request: "Yes."
            site.answer.release()
        site.received.clear()
        mock.requests.clear()
        await project.crash()
    assert {run["status"] for run in await settled(project)} == {"completed"}
    [history] = (await project.api("GET", "/sessions/ann")).json()["items"]
    assert [each["content"] for each in history["messages"] if each["role"] == "user"] == [*"123456"]


@pytest.mark.slow
async def test_a_tool_that_kills_the_process_fails_no_slow_request(project, site):
    project.tools("import os\n@tool(idempotent=True)\ndef deadly(): time.sleep(0.5); os._exit(9)")
    project.flow(posting(site, method="GET"), "looking")
    project.flow("""
        nodes: [{type: trigger, name: kill}, {type: tool, name: deadly, toolName: deadly}]
        edges: [{source: kill, target: deadly}]
    """)
    site.answer = held = Held()
    server = await project.serve()
    for trigger in ("go", "go", "kill"):
        await start(server, trigger, 1)
    await server.process.wait()
    for _ in range(limits.RECOVERIES):
        assert (await project.command("serve", "--port", "0")).code == 9
    held.release()
    assert [run["status"] for run in await settled(await project.serve())] == [
        "completed",
        "completed",
        "failed",
    ]


@pytest.mark.slow
@pytest.mark.parametrize("before", ["", "await asyncio.sleep(0)"])
async def test_a_blocking_async_tool_neither_stalls_the_server_nor_outlives_its_timeout(project, before):
    project.tools(f"@tool(timeout=0.2)\nasync def block():\n    {before}\n    time.sleep(600)")
    project.flow("""
        nodes: [{type: trigger, name: go}, {type: tool, name: block, toolName: block}]
        edges: [{source: go, target: block}]
    """)
    server = await project.serve()
    assert (await server.api("POST", "/runs", {"trigger": "go"})).json()["status"] == "uncertain"


async def test_a_tool_that_hangs_does_not_pile_up_threads(project, monkeypatch):
    monkeypatch.setattr("headrace.tools.calling._MAX_ABANDONED", 2)
    project.tools("import threading\nfree = threading.Event()\n@tool(timeout=0.05)\ndef hang(): free.wait()")
    agent = await project.open("""
        nodes: [{type: trigger, name: go}, {type: tool, name: hang, toolName: hang}]
        edges: [{source: go, target: hang}]
    """)
    assert [(await agent.invoke("go")).status for _ in range(3)] == ["uncertain", "uncertain", "failed"]
    agent.engine.toolbox.get("hang").function.__globals__["free"].set()

    async def works_again():
        return (await agent.invoke("go")).status == "completed"

    await until(works_again)


@pytest.mark.parametrize(
    ("text", "reads"),
    [
        ("You have no new messages.", False),
        ("{{input.messages}} {{state.memory}}", False),
        ("{{messages.length}}", True),
        ("{{state}}", True),
        ("{{input.x ?? messages.map(each => each.content)}}", True),
    ],
)
async def test_a_history_is_loaded_only_for_flows_that_read_it(project, text, reads):
    project.flow("nodes: [{type: trigger, name: go}]", "apart")
    project.flow("nodes: [{type: jumpToNode, name: jump, targetNodeId: tell}]", "jumping")
    agent = await project.open(f'nodes: [{{type: say, name: tell, text: "{text}"}}]')
    assert (
        sorted(flow.id for flow in agent.engine.graph.flows_reading_messages) == ["jumping", "main"] * reads
    )


async def test_a_run_that_ends_at_once_keeps_its_input(project):
    agent = await project.open("nodes: [{type: trigger, name: go}]")
    assert agent.engine.start(agent.engine.trigger("go"), "Hello").input == "Hello"
    with pytest.raises(HeadraceError):
        await agent.invoke("go", customer="")


@pytest.mark.slow
async def test_an_async_tool_that_has_timed_out_behind_a_blocked_one_never_starts(project):
    project.tools("""
        import threading
        free, paid = threading.Event(), []

        @tool(timeout=0.1)
        async def block(): await asyncio.sleep(0); free.wait()

        @tool(timeout=0.1)
        async def pay(): paid.append(1); await asyncio.sleep(0)

        @tool
        def release(): free.set()

        @tool
        async def count(): await asyncio.sleep(0); return len(paid)
    """)
    for name in (names := ("block", "pay", "release", "count")):
        nodes = f"[{{type: trigger, name: {name}}}, {{type: tool, name: call, toolName: {name}}}]"
        project.flow(f"{{nodes: {nodes}, edges: [{{source: {name}, target: call}}]}}", name)
    server = await project.serve()
    answers = [(await server.api("POST", "/runs", {"trigger": name})).json() for name in names]
    assert answers[-1]["output"] == 0
