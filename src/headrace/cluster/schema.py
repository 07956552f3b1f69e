"""The tables that only a cluster needs, beside those of the store. A released migration never changes."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.engine.core import OWN_SCOPE
from headrace.store.postgres import Postgres, explained
from headrace.store.schema import migrate
from headrace.values import pack, unpack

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
]
LOCK_SPACE = 0x68656164
"""The first half of the advisory locks' keys. The second is a process's number, or one of these:"""
MIGRATING, DEPLOYING = -1, -2


@asynccontextmanager
async def one_at_a_time(database: Postgres, doing: int) -> AsyncIterator[None]:
    connection = await database.connect()
    try:
        with explained():
            await connection.execute("SELECT pg_advisory_lock($1, $2)", LOCK_SPACE, doing)
        yield
    finally:
        connection.terminate()


async def prepare(database: Postgres) -> bytes:
    """Bring the tables up to date, one process at a time. Returns the random key that identifies the cluster."""
    async with one_at_a_time(database, MIGRATING):
        await migrate(database)
        await migrate(database, MIGRATIONS, "cluster_migrations")
        for name in ("ticketKey", "clusterKey"):
            await database.fetch(
                "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                (OWN_SCOPE, name, pack(os.urandom(32))),
            )
    [(key,)] = await database.fetch(
        "SELECT value FROM state WHERE scope = ? AND name = 'clusterKey'", (OWN_SCOPE,)
    )
    return bytes(unpack(key))
