"""Large bodies, batches and variables, and many topics."""

import json
from collections.abc import Awaitable
from functools import partial
from io import BytesIO

from benchmarks.compared.mqtt import Plant
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import repeat, timed
from benchmarks.harness.scenario import Bench, scenario

_REQUESTS = 10
_JSON = {"content-type": "application/json"}
_LINE = {"sku": "AB-12345", "quantity": 2, "price": 19.5, "note": "Leave it with the neighbour, please."}


@scenario()
async def large_body(bench: Bench) -> None:
    """A 5 MB order, passed through the webhook flow, and summed by a script."""
    for size in bench.sizes(5_000_000, 500_000):
        async with Headrace("orders", "totals") as server:
            bench.figures.record(f"{size / 1e6:g} MB", await _post_order(server, size))


async def _post_order(server: Headrace, size: int) -> dict[str, float]:
    lines = size // len(json.dumps(_LINE))
    body = json.dumps({"order": "A-1", "amount": 1, "lines": [_LINE] * lines}).encode()

    async def post(path: str, answer: object, _: int) -> None:
        reply = await server.request("POST", f"/webhook/{path}", data=BytesIO(body), headers=_JSON)
        expect(reply, answer, f"The answer at {path}")

    passed = await repeat(server, partial(post, "orders", {"order": "A-1", "lane": "direct"}), _REQUESTS, 1)
    summed = await repeat(server, partial(post, "totals", {"total": 2 * lines}), _REQUESTS, 1)
    memory = server.memory_mib()
    await server.expect_stored(2 * _REQUESTS)
    await server.stop()
    return {
        "Passed through (ms)": 1e3 / passed.per_second,
        "Passed through, CPU (ms)": passed.cpu * 1e3,
        "Summed by a script, CPU (ms)": summed.cpu * 1e3,
        "Stored for each run (MB)": server.database_mb() / (2 * _REQUESTS),
        "Memory (MiB)": memory,
    }


@scenario()
async def large_batch(bench: Bench) -> None:
    """A `forEach` over 100,000 items, with one step for each."""
    for count in bench.sizes(100_000, 10_000):
        async with Headrace("batch") as server:
            before = server.cpu_seconds()
            seconds = await timed(server.exchange("batch", {"items": [*range(count)]}, {"count": count}))
            values = {
                "Time (s)": seconds,
                "CPU (s)": server.cpu_seconds() - before,
                "Memory (MiB)": server.memory_mib(),
            }
            await server.stop()
            bench.figures.record(f"{count:,} items", values | {"Database (MB)": server.database_mb()})


@scenario()
async def flow_context(bench: Bench) -> None:
    """A script reads or changes one row of 10 MB of flow variables, held under many names or under one."""
    for rows in bench.sizes(10_000, 1000):
        for shape, is_spread in (("many names", True), ("one name", False)):
            async with Headrace("variables") as server:
                bench.figures.record(f"{rows / 1000:g} MB, {shape}", await _use_rows(server, rows, is_spread))


async def _use_rows(server: Headrace, rows: int, is_spread: bool) -> dict[str, float]:
    def use(path: str, row: int) -> Awaitable[None]:
        return server.exchange(path, {"row": f"row{row}", "isSpread": is_spread}, {"count": 1})

    fill = await timed(server.exchange("fill", {"rows": rows, "isSpread": is_spread}, {"count": rows}))
    changed = await repeat(server, partial(use, "change"), 3 * _REQUESTS, 1)
    await server.stop()
    restart = await server.start() + await timed(use("read", 0))
    read = await repeat(server, partial(use, "read"), changed.count, 1)
    await server.expect_stored(changed.count + read.count)
    return {
        "Fill (ms)": fill * 1e3,
        "Read a row (ms)": 1e3 / read.per_second,
        "Change a row (ms)": 1e3 / changed.per_second,
        "Start to first read (s)": restart,
        "Memory (MiB)": server.memory_mib(),
    }


@scenario()
async def many_topics(bench: Bench) -> None:
    """Keep the latest reading of each of 10,000 MQTT topics, and publish them all every second."""
    for topics in bench.sizes(10_000, 2000):
        plant = await Plant.start(bench, Headrace)
        for qos in (0, 1):
            bench.figures.record(
                f"{topics:,} topics", await plant.burst(bench.size(60_000, 10_000), topics, qos)
            )
        bench.figures.record(f"{topics:,} topics", {"Memory (MiB)": plant.server.memory_mib()})
        await plant.server.stop()
