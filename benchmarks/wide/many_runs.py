"""A database that holds many runs."""

import asyncio
import sqlite3
import time
from contextlib import closing
from functools import partial

from benchmarks.compared.webhook import COMMANDS, CONNECTIONS, order
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import hammer, repeat, timed, typical_ms
from benchmarks.harness.mock import Mock
from benchmarks.harness.processes import until
from benchmarks.harness.scenario import Bench, scenario
from headrace.engine import ids

_DAY = 86400
_PAGE = 50
_FILTERS: dict[str, tuple[dict[str, str], int]] = {
    "List the newest": ({}, _PAGE),
    "Filter by status": ({"status": "failed"}, _PAGE),
    "Filter by flow": ({"flow": "rare"}, _PAGE),
    "Filter by flow and status, finding none": ({"flow": "rare", "status": "failed"}, 0),
    "Filter by session, finding none": ({"session": "nobody"}, 0),
}
"""Each query, with how many runs it should find."""
_LIMITS = {"callsPerDestination": 2000}
"""So that all the interrupted runs are in their request at once."""


@scenario()
async def many_runs(bench: Bench) -> None:
    """A database of a million runs: listing, filtering, recovery, and retention under load."""
    for count in bench.sizes(1_000_000, 100_000):
        async with (
            Mock() as mock,
            Headrace("orders", "stock", MOCK_URL=mock.url).configure(limits=_LIMITS) as server,
        ):
            await order(server, 0)
            await server.stop()
            _copy_the_run(server, count)
            values = {"Database (MB)": server.database_mb(), "Start (s)": await server.start()}
            values |= await _list(server)
            values |= await _recover(mock, server, bench.size(1000, 100))
            values |= await _sweep(server)
            bench.figures.record(f"{count:,} runs", values)


def _copy_the_run(server: Headrace, count: int) -> None:
    """Spread copies over the last 20 days. One in 100 has failed, and another is of a rare flow."""
    began, apart = time.time() - 20 * _DAY, 20 * _DAY / count
    with closing(sqlite3.connect(server.database)) as database, database:
        database.row_factory = sqlite3.Row
        run = dict(database.execute("SELECT * FROM runs").fetchone())
        copies = (
            run
            | {"id": ids.first_at(began + number * apart), "updated": began + number * apart}
            | {0: {"status": "failed"}, 1: {"flow": "rare"}}.get(number % 100, {})
            for number in range(count)
        )
        database.executemany(f"INSERT INTO runs VALUES ({', '.join(f':{column}' for column in run)})", copies)


async def _list(server: Headrace) -> dict[str, float]:
    async def find(query: dict[str, str], count: int) -> None:
        expect(len((await server.api("GET", "runs", **query))["items"]), count, f"Runs that match {query}")

    values = {f"{name} (ms)": await typical_ms(partial(find, *_FILTERS[name])) for name in _FILTERS}
    usage = partial(server.api, "GET", "usage", seconds=str(30 * _DAY))
    return values | {
        "Usage over 30 days, the first time (ms)": await typical_ms(usage, 1),
        "Usage over 30 days, from then on (ms)": await typical_ms(usage, 3),
    }


async def _recover(mock: Mock, server: Headrace, runs: int) -> dict[str, float]:
    async def all_have_finished() -> bool:
        sql = "SELECT COUNT(*) FROM runs WHERE flow = 'stock' AND status = 'completed'"
        return bool(server.query(sql) == runs)

    await repeat(server, lambda number: server.webhook("stock", {"item": number}), runs, CONNECTIONS)
    await mock.wait_for("stock", runs)
    await server.kill()
    await mock.release()
    start = await server.start()
    finish = await timed(until(all_have_finished, "the interrupted runs"))
    return {"Start after kill -9 (s)": start, f"Until {runs:,} interrupted runs finish (s)": start + finish}


async def _sweep(server: Headrace) -> dict[str, float]:
    async def none_is_old() -> bool:
        await asyncio.sleep(0.1)
        return bool(server.query("SELECT MIN(id) FROM runs") > newest_old)

    calm = await hammer(server, "orders", COMMANDS, 2, CONNECTIONS)
    await server.stop()
    newest_old = ids.first_at(time.time() - _DAY)
    await server.configure(retention="1d").start()
    busy, seconds = await asyncio.gather(
        hammer(server, "orders", COMMANDS, 2, CONNECTIONS),
        timed(until(none_is_old, "old runs to be removed")),
    )
    await server.expect_stored(calm.count + busy.count)
    return {
        "Webhooks per second": calm.per_second,
        "Webhooks per second, while 95% of the runs are removed": busy.per_second,
        "p99 (ms)": calm.p99 * 1e3,
        "p99, while they are removed (ms)": busy.p99 * 1e3,
        "Removing them (s)": seconds,
    }
