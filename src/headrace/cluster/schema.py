"""The tables that only a cluster needs, beside those of the store. A released migration never changes."""

import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from headrace.cluster.placement import Placement
from headrace.operations import databases
from headrace.store.postgres import Postgres, translating_errors
from headrace.store.rows import RunRow, own_value
from headrace.store.schema import migrate
from headrace.store.sql import SqlStore, select

MIGRATIONS = [
    """
    CREATE SEQUENCE numbers;
    CREATE TABLE lanes (
        id TEXT PRIMARY KEY, lease BIGINT, calls BIGINT NOT NULL, remind_at TIMESTAMPTZ,
        is_full BOOLEAN NOT NULL DEFAULT false
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
    CREATE INDEX lanes_by_reminder ON lanes (remind_at);
    CREATE TABLE queue (
        run BIGINT PRIMARY KEY, lane TEXT NOT NULL, session TEXT NOT NULL, listener TEXT,
        place BIGINT NOT NULL DEFAULT nextval('numbers')
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000);
    CREATE INDEX queue_by_lane ON queue (lane, place);
    CREATE INDEX queue_by_session ON queue (session, place);
    CREATE TABLE orders (
        id BIGINT PRIMARY KEY, lane TEXT NOT NULL, session TEXT, request BYTEA NOT NULL,
        is_taken BOOLEAN NOT NULL DEFAULT false
    );
    CREATE TABLE holds (
        name TEXT NOT NULL, lane TEXT NOT NULL, place BIGINT NOT NULL DEFAULT nextval('numbers'),
        PRIMARY KEY (name, lane)
    );
    CREATE INDEX holds_by_lane ON holds (lane)
    """,
    """
    ALTER TABLE lanes DROP COLUMN is_full;
    ALTER TABLE lanes ADD COLUMN full_flows BYTEA
    """,
]
LOCK_SPACE = 0x68656164
"""The first half of the advisory locks' keys. The second is a process's number, or one of these:"""
MIGRATING, DEPLOYING = -1, -2


@asynccontextmanager
async def one_at_a_time(database: Postgres, doing: int) -> AsyncIterator[None]:
    connection = await database.connect()
    try:
        with translating_errors():
            await connection.execute("SELECT pg_advisory_lock($1, $2)", LOCK_SPACE, doing)
        yield
    finally:
        connection.terminate()


async def prepare(url: str) -> Placement:
    """Bring the tables up to date, one process at a time. On large tables that takes longer than a query may."""
    store = SqlStore(database := Postgres(url, 1, query_seconds=None))
    await database.open()
    async with AsyncExitStack() as stack:
        stack.push_async_callback(database.close)
        await stack.enter_async_context(one_at_a_time(database, MIGRATING))
        await databases.bring_up_to_date(database)
        await migrate(database, MIGRATIONS, "cluster_migrations")
        for name in ("ticketKey", "clusterKey"):
            await databases.keep_own_value(database, name, os.urandom(32))
        placement = Placement(await own_value(store, "clusterKey"))
        if not await own_value(store, "queueKnowsCustomers"):
            await _name_sessions_by_customer(database, placement)
            await databases.keep_own_value(database, "queueKnowsCustomers", True)
    return placement


async def _name_sessions_by_customer(database: Postgres, placement: Placement) -> None:
    """Rename the sessions of runs that format 2 queued, so that their customers' next runs queue behind them."""
    for run in await select(
        database, RunRow, "id IN (SELECT run FROM queue) AND verified_customer IS NOT NULL"
    ):
        name = placement.conversation_name(run.session_key)
        await database.fetch("UPDATE queue SET session = ? WHERE run = ?", (name, run.id))
