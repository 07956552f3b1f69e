"""Removes old finished runs. Conversations, unfinished runs, decisions and `onceKey` results stay."""

import asyncio
import logging
import time

from headrace.common.errors import HeadraceError
from headrace.common.values import pack, unpack
from headrace.engine import budget, ids
from headrace.engine.backend import Backend
from headrace.store.database import Database
from headrace.store.rows import OWN_SCOPE, UNFINISHED, RunRow, StateRow, own_value
from headrace.store.sql import SqlStore
from headrace.store.tables import TABLES

log = logging.getLogger("headrace")
_RUNS_PER_COMMIT = 500
_SECONDS_BETWEEN_SWEEPS = 60
_SWEEPS_BETWEEN_BUDGETS = 60
_PLAUSIBLE_GAP = 3 * 86400
"""A clock that is further ahead of the last sweep than this may be wrong."""
_CATCH_UP_SPEED = 24


class Sweeper:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._task: asyncio.Task[None] | None = None

    def start(self, database: Database) -> None:
        self._task = asyncio.create_task(self._keep_sweeping(database))

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _keep_sweeping(self, database: Database) -> None:
        retention, sweeps, last = self._engine.settings.retention, 0, time.monotonic()
        while True:
            seconds_running, last = time.monotonic() - last, time.monotonic()
            try:
                if retention != "forever":
                    now = await trusted_time(database, self._engine.clock.now(), seconds_running)
                    await sweep(database, now - retention)
                if sweeps % _SWEEPS_BETWEEN_BUDGETS == 1:
                    await self._forget_old_spending(database)
            except HeadraceError as error:
                log.warning("Old runs could not be removed. %s", error.message)
            sweeps += 1
            is_short = retention != "forever" and retention < _SECONDS_BETWEEN_SWEEPS
            await asyncio.sleep(max(float(retention), 1) if is_short else _SECONDS_BETWEEN_SWEEPS)

    async def _forget_old_spending(self, database: Database) -> None:
        """Delete expired budget accounts. There is one for each customer, so they would pile up."""
        now = self._engine.clock.now()
        rows = await SqlStore(database).find(StateRow, budget.SCOPE)
        sql = "DELETE FROM state WHERE scope = ? AND name = ? AND value = ?"
        if old := [(sql, row) for row in rows if budget.is_expired(unpack(row.value), now)]:
            await database.transact(old)
        self._engine.state.unload(budget.SCOPE, lambda buckets: budget.is_expired(buckets, now))


async def trusted_time(database: Database, now: float, seconds_running: float) -> float:
    """The time by which runs' ages are measured. One start with a wrong clock must not make every run look old.

    A clock jump looks like a long pause, so after either this time catches up only while the process keeps
    running.
    """
    store = SqlStore(database)
    last: float | None = await own_value(store, "sweptAt")
    if last is None:
        last = next((row.updated for row in await store.find(RunRow, last=1)), now)
    trusted = now if now - last <= _PLAUSIBLE_GAP else min(last + seconds_running * _CATCH_UP_SPEED, now)
    await store.commit([StateRow(OWN_SCOPE, "sweptAt", pack(trusted))])
    return trusted


async def sweep(database: Database, ended_before: float) -> None:
    """Delete old runs in small commits, so that the commits of active runs are not blocked for long."""
    is_old = (
        f"id > ? AND id <= ? AND updated < ? AND status NOT IN ({', '.join(map(repr, sorted(UNFINISHED)))})"
    )
    # The runs go last, because the condition on them picks the other rows.
    tables = [table for table in reversed(TABLES.values()) if table.expires_with_run]
    after, newest = 0, ids.first_at(max(ended_before, 0))
    sql = f"SELECT id FROM runs WHERE {is_old} ORDER BY id LIMIT {_RUNS_PER_COMMIT}"
    while batch := await database.fetch(sql, (after, newest, ended_before), slow=True):
        bounds, after = (after, batch[-1][0], ended_before), batch[-1][0]
        # The condition is tested again in each DELETE, because a run may have been retried meanwhile.
        old = f"SELECT id FROM runs WHERE {is_old}"
        await database.transact(
            [(f"DELETE FROM {each.name} WHERE {each.run} IN ({old})", bounds) for each in tables]
        )
    for table in tables:
        if table.on_erasure == "keep":  # Such a row may have outlived its run.
            has_no_run = f"NOT EXISTS (SELECT 1 FROM runs WHERE id = {table.name}.{table.run})"
            await database.transact(
                [(f"DELETE FROM {table.name} WHERE {table.run} <= ? AND {has_no_run}", (newest,))]
            )
