"""Agent turns on PostgreSQL and Temporal, all on this machine and on any of its cores."""

import asyncio
import sys
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from typing import Any

import psutil

from benchmarks.harness.chats import Chats
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import repeat, timed
from benchmarks.harness.mock import reply_to
from benchmarks.harness.processes import Process
from benchmarks.harness.scenario import Bench, scenario
from tests.cluster.services import Postgres, Service, Temporal
from tests.mock_models import MockModels

CONCURRENCY = 3
"""Low, so that on a small machine the slots are the limit and not the cores."""
MODEL_SECONDS = 1.0


class _Unpinned(Process):
    def pinned(self, *command: str | Path) -> list[str]:
        return list(map(str, command))


class _Server(_Unpinned, Headrace):
    pass


class _Worker(_Unpinned):
    name = "A worker"

    def __init__(self, project: Path) -> None:
        super().__init__()
        self._project = project

    def command(self) -> Sequence[str | Path]:
        return [sys.executable, "-m", "headrace", "worker", "--project", self._project]

    async def is_ready(self) -> bool:
        return "is working" in self.output()


class _SyncedPostgres(Postgres):
    settings = ()


class _Model(MockModels):
    seconds = 0.0

    def __init__(self) -> None:
        super().__init__()
        self.answer = self._answer

    async def _answer(self, request: Any) -> str:
        self.requests.clear()
        await asyncio.sleep(self.seconds)
        return reply_to(len(request.messages), request.messages[0][1], request.messages[-1][1])


@scenario()
async def cluster(bench: Bench) -> None:
    """Agent turns with a history and a one-second model, on 1, 2 and 4 workers that each take 3 at once."""
    async with _Model() as model:
        async with _Server("chat", MOCK_URL=model.url) as server:
            alone = await _typical_ms(bench, Chats(server))
        with _SyncedPostgres() as postgres, Temporal() as temporal:
            for workers in bench.size((1, 2, 4), (1,)):
                values = await _load(bench, model, postgres, temporal, workers)
                values["Added to a turn (ms)"] = values["A lone turn, instant model (ms)"] - alone
                bench.figures.record(f"{workers} worker{'s' * (workers > 1)}", values)


async def _load(
    bench: Bench, model: _Model, postgres: Postgres, temporal: Temporal, count: int
) -> dict[str, float]:
    settings = {"database": postgres.empty_database(), "temporal": temporal.address}
    server = _Server("chat", MOCK_URL=model.url)
    server.configure(cluster=settings | {"concurrency": CONCURRENCY, "serversWork": False})
    async with server, AsyncExitStack() as stack:
        workers = [await stack.enter_async_context(_Worker(server.folder)) for _ in range(count)]
        chats, slots = Chats(server), count * CONCURRENCY

        def cpu() -> dict[str, float]:
            return {
                "server": server.cpu_seconds(),
                "workers": sum(worker.cpu_seconds() for worker in workers),
                "PostgreSQL": _cpu_seconds(postgres),
                "Temporal": _cpu_seconds(temporal),
            }

        async def turns_per_second(seconds: float) -> float:
            """Twice as many users as slots, so that no slot waits for a user."""
            before, deadline = chats.turns.total(), time.perf_counter() + seconds

            async def chat(user: int) -> None:
                while time.perf_counter() < deadline:
                    await chats.turn(user)

            taken = await timed(asyncio.gather(*map(chat, range(2 * slots))))
            return (chats.turns.total() - before) / taken

        await repeat(server, chats.turn, 2 * slots, slots)
        lone = await _typical_ms(bench, chats)
        model.seconds, cpu_before, turns_before = MODEL_SECONDS, cpu(), chats.turns.total()
        psutil.cpu_percent()
        rate = await turns_per_second(bench.size(20, 2))
        busy, turns = psutil.cpu_percent(), chats.turns.total() - turns_before
        costs = {
            f"CPU a turn, {part} (ms)": (used - cpu_before[part]) / turns * 1e3
            for part, used in cpu().items()
        }
        model.seconds = 0
        ceiling = await turns_per_second(bench.size(5, 1))
        stored = int(postgres.query("SELECT COUNT(*) FROM runs WHERE status = 'completed'"))
        expect(stored, chats.turns.total(), "The number of stored runs")
        postgres.query("VACUUM FULL")
        size = postgres.query("SELECT SUM(pg_total_relation_size(relid)) FROM pg_stat_user_tables")
        return {
            "Turns a second": rate,
            "Share of the slots' limit (%)": rate * MODEL_SECONDS / slots * 100,
            "The machine's cores busy (%)": busy,
            **costs,
            "Turns a second, instant model": ceiling,
            "A lone turn, instant model (ms)": lone,
            "Memory of a worker (MiB)": workers[0].memory_mib(),
            "Stored for a turn (kB)": int(size) / stored / 1e3,
        }


async def _typical_ms(bench: Bench, chats: Chats) -> float:
    """Each after a pause, as a person's turns come, so that it finds its partition idle."""
    times = []
    for user in range(bench.size(30, 3)):
        await asyncio.sleep(0.1)
        times.append(await timed(chats.turn(user)))
    return median(times) * 1e3


def _cpu_seconds(service: Service) -> float:
    main = psutil.Process(service.process.pid)
    return sum(sum(each.cpu_times()[:4]) for each in (main, *main.children()))
