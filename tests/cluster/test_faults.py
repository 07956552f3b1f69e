"""Workers that die or freeze, and a database and a Temporal that restart."""

import asyncio
import signal
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import asyncpg
import httpx2
import pytest
from aiohttp import web

from tests.cluster.test_sharing import posting
from tests.processes import until

USERS = 8
FAILOVER_SECONDS = 15
SHOP = """
    nodes:
      - {type: webhookTrigger, name: in, sessionId: "{{in.body.user}}", responseMode: immediate}
      - {type: aiAgent, name: agent, prompt: "{{in.body.order}}"}
      - {type: simpleMemory, name: history}
      - {type: tool, name: ship, toolName: ship, parameters: {order: "{{in.body.order}}"}}
    edges:
      - {source: in, target: agent}
      - {source: history, target: agent, type: memory}
      - {source: agent, target: ship}
"""
SHIP = """
    import os

    @tool
    async def ship(order: str):
        with open("shipped", "a") as shipped:
            shipped.write(f"{order} {os.getpid()}\\n")
        await asyncio.sleep(0.7)
"""


class Shop:
    """Customers who send two turns at a time, each to another server, and an operator who settles doubts truthfully."""

    def __init__(self, project, servers, workers):
        self.project, self.servers, self.workers = project, servers, workers
        self.accepted = {f"user{number}": [] for number in range(USERS)}
        self.is_open = self.settles_doubts = True
        self.doubts = 0
        (project.root / "shipped").touch()

    def shipped(self):
        return [line.split() for line in (self.project.root / "shipped").read_text().splitlines()]

    async def query(self, sql):
        connection = await asyncpg.connect(self.project.cluster["database"])
        try:
            return {tuple(row) for row in await connection.fetch(sql)}
        finally:
            await connection.close()

    async def customer(self, user):
        numbers = count()
        while self.is_open:
            for server in self.servers:
                run_id = await self._place(server, user, f"{user}/{next(numbers)}")
            while (await self._show(run_id))["status"] != "completed":
                await asyncio.sleep(0.5)

    async def worker_in_mid_call(self):
        before = len(self.shipped())
        [[_, pid], *_] = await until(lambda: self.shipped()[before:], 90)
        return next(worker for worker in self.workers if worker.process.pid == int(pid))

    async def seconds_until_all_runs_move(self):
        began = time.monotonic()
        await asyncio.sleep(0.2)
        running = "SELECT id, updated FROM runs WHERE status = 'running'"
        stuck = await self.query(running)
        while stuck := stuck & await self.query(running):
            await asyncio.sleep(0.25)
        return time.monotonic() - began

    async def everyone_is_served_again(self):
        before = {user: len(orders) for user, orders in self.accepted.items()}
        await until(lambda: all(len(self.accepted[user]) > number for user, number in before.items()), 90)

    async def _place(self, server, user, order):
        while True:
            with suppress(httpx2.TransportError):
                body, headers = {"user": user, "order": order}, {"idempotency-key": order}
                reply = await server.http.post("/webhook/in", json=body, headers=headers)
                if reply.status_code != 503:
                    assert reply.status_code == 202, reply.text
                    self.accepted[user].append(order)
                    return reply.json()["runId"]
            await asyncio.sleep(0.2)

    async def _show(self, run_id):
        with suppress(httpx2.TransportError):
            if (reply := await self.servers[0].api("GET", f"/runs/{run_id}")).is_success:
                assert reply.json()["status"] != "failed", reply.json()["error"]
                return reply.json()
        return {"status": "unknown", "input": None}

    async def operator(self):
        while True:
            await asyncio.sleep(0.5)
            with suppress(httpx2.TransportError):
                listing = await self.servers[1].api("GET", "/runs", status="uncertain")
                for run in listing.json()["items"] if listing.is_success and self.settles_doubts else ():
                    if input := (await self._show(run["id"]))["input"]:
                        happened = any(order == input["body"]["order"] for order, _ in self.shipped())
                        await self.servers[1].api(
                            "POST", f"/runs/{run['id']}/resolve", {"happened": happened}
                        )
                        self.doubts += 1


async def test_an_action_keeps_its_outcome_while_the_database_is_away(project, site, postgres):
    answered = asyncio.Event()

    async def answer(request):
        return await answered.wait() and web.Response()

    async def health_is(status):
        return (await project.http.get("/healthz")).status_code == status

    site.answer = answer
    agent = await project.open(posting(site))
    caller = asyncio.create_task(agent.invoke("go", "first"))
    await until(lambda: site.received)
    postgres.kill()
    try:
        answered.set()
        await until(lambda: health_is(503))
        assert (await project.api("POST", "/runs", {"trigger": "go", "input": "refused"})).status_code == 503
    finally:
        await asyncio.to_thread(postgres.start)
    await until(lambda: health_is(200))
    assert ((await caller).status, [arrival.body for arrival in site.received]) == ("completed", [b"first"])


@pytest.mark.timeout(400)
async def test_nothing_is_lost_repeated_or_reordered(project, mock, postgres, temporal):
    """Two servers and three workers, under load."""

    async def answer(request):
        await asyncio.sleep(0.3)
        return "noted"

    mock.answer = answer
    project.configure(serversWork=False)
    project.flow(SHOP)
    project.tools(SHIP)
    servers = [await project.serve(), await project.serve()]
    shop = Shop(project, servers, await asyncio.gather(*(project.work() for _ in range(3))))
    async with asyncio.TaskGroup() as tasks:
        operator = tasks.create_task(shop.operator())
        customers = [tasks.create_task(shop.customer(user)) for user in shop.accepted]

        await (await shop.worker_in_mid_call()).kill()
        after_kill = await shop.seconds_until_all_runs_move()
        await shop.everyone_is_served_again()

        frozen, shop.settles_doubts = await shop.worker_in_mid_call(), False
        frozen.process.send_signal(signal.SIGSTOP)
        after_freeze = await shop.seconds_until_all_runs_move()
        frozen.process.send_signal(signal.SIGCONT)
        await until(lambda: "taken over" in frozen.log.read_text())
        shop.settles_doubts = True
        await shop.everyone_is_served_again()
        assert shop.doubts >= 2

        for service in (postgres, temporal):
            await shop.worker_in_mid_call()
            await asyncio.to_thread(service.restart)
            await shop.everyone_is_served_again()

        shop.is_open = False
        await asyncio.gather(*customers)
        operator.cancel()

    print(
        f"Runs moved on {after_kill:.1f} s after a kill, {after_freeze:.1f} s after a freeze. {shop.doubts} doubts."
    )
    assert max(after_kill, after_freeze) < FAILOVER_SECONDS
    statuses = Counter(status for _, status in await shop.query("SELECT id, status FROM runs"))
    assert statuses == {"completed": sum(map(len, shop.accepted.values()))}
    for user, orders in shop.accepted.items():
        assert [order for order, _ in shop.shipped() if order.startswith(f"{user}/")] == orders
        [history] = (await servers[0].api("GET", f"/sessions/{user}", kind="history")).json()["items"]
        assert [each["content"] for each in history["messages"] if each["role"] == "user"] == orders
    assert all(worker.process.returncode is None for worker in (*servers, frozen))
