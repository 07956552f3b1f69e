"""Normal traffic beside something slow, and for a long time."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from itertools import cycle

from benchmarks.compared.webhook import order
from benchmarks.harness.chats import Chats
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import P99, paced, percentile
from benchmarks.harness.mock import Mock
from benchmarks.harness.scenario import Bench, scenario

_SLOW_SECONDS = 0.3
_SLICES = 10


@scenario()
async def slow_neighbour(bench: Bench) -> None:
    """200 webhooks a second, while once a second something else takes 0.3 s."""
    server = await bench.start(Headrace("orders", "slow"))
    slow = {"seconds": _SLOW_SECONDS}
    neighbours: dict[str, Callable[[int], Awaitable[object]]] = {
        "Alone": lambda _: asyncio.sleep(0),
        "Script": lambda _: server.exchange("script", slow, slow),
        "Tool that sleeps": lambda _: server.exchange("sleep", slow, slow),
        "Tool that computes": lambda _: server.exchange("compute", slow, slow),
        "Client": lambda _: _dawdle(server),
    }
    seconds = bench.size(5, 2)
    for column, neighbour in neighbours.items():
        await neighbour(0)
        latencies, _ = await asyncio.gather(
            paced(partial(order, server), 200, seconds), paced(neighbour, 1, seconds)
        )
        values = {"Median (ms)": percentile(latencies, 50) * 1e3, P99: percentile(latencies, 99) * 1e3}
        bench.figures.record(column, values)
    await server.expect_stored(200 * seconds * len(neighbours))


async def _dawdle(server: Headrace) -> None:
    """Send a body bit by bit, and then be slow to read its megabyte of an echo."""

    async def trickle() -> AsyncIterator[bytes]:
        for _ in range(100):
            yield b"x" * 10_000
            await asyncio.sleep(_SLOW_SECONDS / 100)

    async with server.http.post(
        "/webhook/echo", data=trickle(), headers={"content-type": "text/plain"}
    ) as reply:
        await asyncio.sleep(_SLOW_SECONDS)
        expect(len(await reply.read()), 1_000_000, "The echo's length")


@scenario()
async def steady_load(bench: Bench) -> None:
    """Ten minutes of 1,000 webhooks, 50 agent turns and one listing a second."""
    seconds = (bench.options.steady_seconds or bench.size(600, 10)) / _SLICES
    mock = await bench.start(Mock())
    server = await bench.start(Headrace("orders", "chat", MOCK_URL=mock.url))
    chats, users, answered = Chats(server), cycle(range(1000)), 0
    log = server.database.with_name(f"{server.database.name}-wal")
    await server.api("GET", "runs")
    for part in range(1, _SLICES + 1):
        cpu = server.cpu_seconds()
        webhooks, turns, _ = await asyncio.gather(
            paced(partial(order, server), 1000, seconds),
            paced(lambda _: chats.turn(next(users)), 50, seconds),
            paced(lambda _: server.api("GET", "runs"), 1, seconds),
        )
        answered += len(webhooks) + len(turns)
        values = {
            "Memory (MiB)": server.memory_mib(),
            "Write-ahead log (MB)": log.stat().st_size / 1e6,
            "Database (MB)": server.database_mb(),
            "CPU (%)": (server.cpu_seconds() - cpu) / seconds * 100,
            "p99 of webhooks (ms)": percentile(webhooks, 99) * 1e3,
        }
        bench.figures.record(f"{part * seconds:g} s", values)
    await server.expect_stored(answered)
