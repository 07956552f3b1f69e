"""Crashes the engine at each boundary of a commit or an effect, and counts at the receiving end."""

import asyncio
import os
import random
from collections import Counter
from itertools import count

import httpx2
import pytest

from headrace.engine import ids
from headrace.engine.effects import Stage
from headrace.store import listings
from headrace.store.rows import UNFINISHED
from tests.mock_models import Call
from tests.processes import until

TOOLS = """
    import aiohttp

    async def post(path):
        async with aiohttp.request("POST", f"SITE/{path}"):
            pass

    @tool
    async def mail(job: int):
        await post(f"mail/{job}")

    @tool(approval=True)
    async def refund(job: int):
        await post(f"refund/{job}")

    @tool(idempotent=True)
    async def read(ctx: Context):
        return ToolResult(memory={"reads": ctx.memory.get("reads", 0) + 1})
"""
FLOW = """
    nodes:
      - {type: webhookTrigger, name: start, responseMode: immediate, sessionId: "{{input.user}}"}
      - {type: function, name: count, code: "flow.set('runs', (flow.get('runs') ?? 0) + 1); return {n: 0};"}
      - {type: aiAgent, name: agent, prompt: "{{start.body.job}}", tools: [mail, refund, read]}
      - {type: simpleMemory, name: history, sessionId: shared}
      - {type: set, name: next, values: {n: "{{input.n + 1}}"}}
      - {type: httpRequest, name: post, method: POST, url: "SITE/loop/{{start.body.job}}/{{input.n}}"}
      - {type: set, name: again, values: {n: "{{next.n}}"}}
      - {type: merge, name: both}
      - {type: set, name: done, memory: {jobs: "{{[...(memory.jobs ?? []), start.body.job]}}"}}
    edges:
      - {source: start, target: count}
      - {source: count, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: count, target: next}
      - {source: next, target: post}
      - {source: post, target: again}
      - {source: again, target: next, condition: input.n < 2}
      - {source: again, target: both, condition: else}
      - {source: agent, target: both}
      - {source: both, target: done}
"""


@pytest.fixture
def busy_project(project, mock, site):
    """Branches, a loop, parallel tools, an approval, a shared history, session memory and a flow variable."""

    def answer(request):
        role, text = request.messages[-1]
        calls = [Call(name, {"job": int(text)}) for name in ("mail", "refund")] if role == "user" else None
        return [*calls, Call("read")] if calls else "Done."

    mock.answer = answer
    project.tools(TOOLS.replace("SITE", site.url))
    project.flow(FLOW.replace("SITE", site.url))
    return project


def path_of(effect):
    arguments = effect["arguments"]
    return (
        httpx2.URL(arguments["url"]).path if "url" in arguments else f"/{effect['name']}/{arguments['job']}"
    )


async def operate(api, site):
    """Approve what is pending, and resolve what is uncertain by asking the receiver. True when all is done."""
    for approval in (await api("GET", "/approvals")).json()["items"]:
        await api("POST", f"/approvals/{approval['id']}", {"approved": True})
    for run in (await api("GET", "/runs", status="uncertain")).json()["items"]:
        for effect in (await api("GET", f"/runs/{run['id']}")).json()["effects"]:
            if effect["status"] == "uncertain":
                happened = any(arrival.path == path_of(effect) for arrival in site.received)
                await api(
                    "POST", f"/runs/{run['id']}/resolve", {"happened": happened, "effect": effect["key"]}
                )
    listed = [(await api("GET", "/runs", limit=1000)).json()]
    while listed[-1]["next"]:
        listed.append((await api("GET", "/runs", limit=1000, cursor=listed[-1]["next"])).json())
    return not any(run["status"] in UNFINISHED for page in listed for run in page["items"])


async def assert_nothing_lost_or_repeated(project, site, accepted):
    agent = project.agent
    rows = await listings.runs(agent.database, 10**6, before=None, status=None, flow=None, session=None)
    traces = [await agent.trace(ids.show(row.id)) for row in reversed(rows)]
    jobs = [trace["input"]["body"]["job"] for trace in traces]
    assert [trace["error"] for trace in traces if trace["status"] != "completed"] == []
    assert set(accepted) <= set(jobs)
    paths = ("/mail/{}", "/refund/{}", "/loop/{}/1", "/loop/{}/2")
    assert Counter(arrival.path for arrival in site.received) == {
        path.format(job): 1 for job in jobs for path in paths
    }
    assert agent.engine.state.get("flow:main", "runs", 0) == len(jobs)
    for user in {trace["sessionId"] for trace in traces}:
        own = [job for job, trace in zip(jobs, traces, strict=True) if trace["sessionId"] == user]
        [session] = (await project.api("GET", f"/sessions/{user}")).json()["items"]
        # A turn that waits for staff lets later ones pass it.
        assert (sorted(session["memory"]["jobs"]), session["memory"]["reads"]) == (sorted(own), len(own))
    for history in (await project.api("GET", "/sessions/shared")).json().get("items", ()):
        assert sorted(int(m["content"]) for m in history["messages"] if m["role"] == "user") == sorted(jobs)


class Fuse:
    """Blows at the nth boundary. From then on nothing reaches the disk or the world, as if the process were gone."""

    def __init__(self, engine, nth):
        self.blown = asyncio.Event()
        self._passed, self._nth = count(1), nth
        engine.store.commit = self._guarded(engine.store.commit)
        engine.middleware[Stage.STUB] = self._guarded(lambda call_next, call: call_next(call))

    def _guarded(self, call):
        async def guarded(*arguments):
            await self._boundary()
            result = await call(*arguments)
            await self._boundary()
            return result

        return guarded

    async def _boundary(self):
        if next(self._passed) >= self._nth:
            self.blown.set()
            await asyncio.Event().wait()


async def live_until_crash(project, site, nth, jobs, accepted):
    """Whether it crashed before all was done."""
    agent = await project.open()
    fuse = Fuse(agent.engine, nth)

    async def send(job):
        await project.http.post("/webhook/start", json={"user": f"u{job % 2}", "job": job})
        accepted.append(job)

    async def work():
        await asyncio.gather(*map(send, jobs))
        await until(lambda: operate(project.api, site))

    tasks = [asyncio.create_task(each) for each in (work(), fuse.blown.wait())]
    done, _ = await asyncio.wait(tasks, return_when="FIRST_COMPLETED")
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    for task in done:
        task.result()
    if fuse.blown.is_set():
        agent.engine.journal.failure, agent.drain_seconds = "crashed", 0
        agent.engine.journal._writer and agent.engine.journal._writer.cancel()
    await project.close()
    return fuse.blown.is_set()


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("runs", [1, 3])
async def test_a_crash_at_every_boundary_loses_and_repeats_nothing(busy_project, site, runs):
    project, chance = busy_project, random.Random(runs)
    for nth in count(1, 1 if runs == 1 else 3):
        site.received.clear()
        for file in project.root.glob(".headrace/headrace.db*"):
            file.unlink()
        accepted = []
        crashed = await live_until_crash(project, site, nth, range(runs), accepted)
        await live_until_crash(
            project, site, chance.randint(1, 20), (), accepted
        )  # And again while recovering.
        await project.open()
        await until(lambda: operate(project.api, site))
        await assert_nothing_lost_or_repeated(project, site, accepted)
        await project.close()
        if not crashed:
            break
    assert nth > 20


@pytest.mark.slow
@pytest.mark.timeout(0)
async def test_real_kills_under_load_lose_and_repeat_nothing(busy_project, site, mock):
    """HEADRACE_KILLS sets how many."""
    project, chance, jobs, accepted = busy_project, random.Random(1), count(), []
    server = await project.serve()

    async def call():
        for _ in range(3):
            job = next(jobs)
            response = await server.http.post("/webhook/start", json={"user": f"u{job // 4}", "job": job})
            assert response.status_code == 202
            accepted.append(job)
            await asyncio.sleep(chance.uniform(0, 0.1))

    for _ in range(int(os.environ.get("HEADRACE_KILLS", 4))):
        await operate(server.api, site)
        load = [
            asyncio.create_task(work) for work in (call(), call(), until(lambda: operate(server.api, site)))
        ]
        await asyncio.sleep(chance.uniform(0.05, 0.4))
        server.process.kill()
        await server.process.wait()
        for task in load:
            task.cancel()
        assert not any(
            isinstance(end, AssertionError) for end in await asyncio.gather(*load, return_exceptions=True)
        )
        await server.kill()
        mock.requests.clear()  # Each holds the whole shared history, so a long test would fill the memory.
        await server.start()
    await until(lambda: operate(server.api, site), 600)
    await server.kill()
    await project.open()
    assert accepted
    await assert_nothing_lost_or_repeated(project, site, accepted)
