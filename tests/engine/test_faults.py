import asyncio
import signal
import sys
from contextlib import closing

import apsw
import pytest
from aiohttp import web

from headrace import Agent, HeadraceError
from headrace.common import limits
from headrace.store import sqlite
from tests.processes import until


def posting(site):
    return f"""
        nodes:
          - {{type: webhookTrigger, name: in}}
          - {{type: httpRequest, name: post, method: POST, url: "{site.url}", body: "{{{{in.body}}}}"}}
        edges: [{{source: in, target: post}}]
    """


async def is_healthy(project):
    return (await project.http.get("/healthz")).status_code == 200


async def statuses(project):
    return [run["status"] for run in (await project.api("GET", "/runs")).json()["items"]]


async def test_a_locked_database_gives_503_and_keeps_what_was_under_way(project, site, monkeypatch):
    monkeypatch.setattr(sqlite, "_LOCK_WAIT_MS", 50)
    answered = asyncio.Event()

    async def answer(request):
        return await answered.wait() and web.Response()

    site.answer = answer
    agent = await project.open(posting(site))
    under_way = asyncio.create_task(project.http.post("/webhook/in", json="first"))
    await until(lambda: site.received)
    with closing(apsw.Connection(str(agent.data.database))) as other:
        other.execute("BEGIN IMMEDIATE")
        for _ in range(2):
            refused = await project.http.post("/webhook/in", json="second")
            assert (refused.status_code, "locked" in refused.text, await is_healthy(project)) == (
                503,
                True,
                False,
            )
        answered.set()
    await until(lambda: is_healthy(project))
    assert (await under_way).status_code == 202  # With 503 it would be sent again.
    assert (await agent.result(under_way.result().json()["runId"])).status == "completed"
    assert (await project.http.post("/webhook/in", json="third")).status_code == 200
    assert [arrival.body for arrival in site.received] == [b"first", b"third"]
    assert await statuses(project) == ["completed"] * 2


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Needs prlimit.")
async def test_a_full_disk_gives_503_until_there_is_room(project, site):
    import resource

    project.flow(posting(site))
    server = await project.serve()
    # With this limit the kernel refuses to grow the server's files, as it does on a full disk.
    size = (project.root / ".headrace/headrace.db-wal").stat().st_size
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
    assert (await server.http.post("/webhook/in", json="lost")).status_code == 503
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
    await until(lambda: is_healthy(server))
    assert (await server.http.post("/webhook/in", json="kept")).status_code == 200
    assert ([arrival.body for arrival in site.received], await statuses(server)) == ([b"kept"], ["completed"])


@pytest.mark.slow
@pytest.mark.parametrize("is_oldest", [False, True])
async def test_a_run_that_kills_the_process_is_set_aside_and_spares_the_others(project, is_oldest):
    project.tools("""
        import os

        @tool(idempotent=True)
        async def work(deadly: bool):
            await asyncio.sleep(0.5 if deadly else 1)
            if deadly:
                os._exit(9)
    """)
    await project.open("""
        nodes: [{type: trigger, name: go}, {type: tool, name: t, toolName: work, parameters: {deadly: "{{input}}"}}]
        edges: [{source: go, target: t}]
    """)
    for is_deadly in (is_oldest, not is_oldest):
        await project.api("POST", "/runs", {"trigger": "go", "input": is_deadly}, wait=False)
    project.agent.drain_seconds = 0
    await project.close()
    for _ in range(limits.RECOVERIES):
        assert (await project.command("serve", "--port", "0")).code == 9
    server = await project.serve()
    newest_first = (await server.api("GET", "/runs")).json()["items"]
    runs = [(await server.api("GET", f"/runs/{run['id']}", wait=True)).json() for run in newest_first]
    deadly, innocent = reversed(runs) if is_oldest else runs
    assert (deadly["error"]["code"], innocent["status"]) == ("crash_loop", "completed")


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Needs SIGTERM.")
async def test_sigterm_lets_callers_and_actions_finish(project, site):
    async def answer(request):
        await asyncio.sleep(0.5 if site.received[-1].body == b"caller" else 1)
        return web.Response()

    site.answer = answer
    project.flow(posting(site))
    server = await project.serve()
    await server.api("POST", "/runs", {"trigger": "in", "input": "nobody waits"}, wait=False)
    caller = asyncio.create_task(server.http.post("/webhook/in", json="caller"))
    await until(lambda: len(site.received) == 2)
    server.process.send_signal(signal.SIGTERM)
    assert ((await caller).json()["status"], await server.process.wait()) == ("completed", 0)
    await project.open()
    assert await statuses(project) == ["completed"] * 2


async def test_data_from_a_later_release_is_refused(project):
    agent = await project.open()
    await agent.database.transact([("INSERT INTO migrations VALUES (999)", ())])
    await project.close()
    with pytest.raises(HeadraceError, match="format 999"):
        async with Agent.open(project.root):
            pass
