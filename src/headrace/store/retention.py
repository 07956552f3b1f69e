"""Removes old finished runs. Conversations, unfinished runs, decisions and `onceKey` results stay."""

import asyncio
import logging

from headrace.engine import ids
from headrace.engine.core import Engine
from headrace.engine.store import UNFINISHED
from headrace.errors import HeadraceError
from headrace.store.database import Database

log = logging.getLogger("headrace")
_RUNS_PER_COMMIT = 500
_SECONDS_BETWEEN_SWEEPS = 60


class Sweeper:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._task: asyncio.Task[None] | None = None

    def start(self, database: Database) -> None:
        if (retention := self._engine.settings.retention) != "forever":
            self._task = asyncio.create_task(self._keep_sweeping(database, retention))

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _keep_sweeping(self, database: Database, retention: float) -> None:
        while True:
            try:
                await sweep(database, self._engine.clock.now() - retention)
            except HeadraceError as error:
                log.warning("Old runs could not be removed. %s", error.message)
            await asyncio.sleep(min(_SECONDS_BETWEEN_SWEEPS, max(retention, 1)))


async def sweep(database: Database, ended_before: float) -> None:
    """In small commits, between which the runs' own commits get their turn."""
    is_old = (
        f"id > ? AND id <= ? AND updated < ? AND status NOT IN ({', '.join(map(repr, sorted(UNFINISHED)))})"
    )
    after, newest = 0, ids.first_at(max(ended_before, 0))
    while True:
        sql = f"SELECT id FROM runs WHERE {is_old} ORDER BY id LIMIT {_RUNS_PER_COMMIT}"
        batch = await database.fetch(sql, (after, newest, ended_before), slow=True)
        if not batch:
            return
        bounds, after = (after, batch[-1][0], ended_before), batch[-1][0]
        # The condition is tested again as they go, because a run may have been retried meanwhile.
        columns = {"logs": "run", "claims": "run", "files": "run", "runs": "id"}
        old = f"SELECT id FROM runs WHERE {is_old}"
        await database.transact(
            [(f"DELETE FROM {table} WHERE {run} IN ({old})", bounds) for table, run in columns.items()]
        )
