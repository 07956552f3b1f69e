"""Opens a database, and brings it up to the present format."""

import math
import os
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from filelock import FileLock

from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.store.database import Database
from headrace.store.rows import OWN_SCOPE, StateRow, own_value
from headrace.store.schema import migrate
from headrace.store.sql import SqlStore
from headrace.store.sqlite import Sqlite, create_file

NOT_YET_RESTORED = math.inf
"""A backup stores this as its restore time, so that it is recognised even if it is copied back by hand."""


@asynccontextmanager
async def open_sqlite(path: Path) -> AsyncIterator[Sqlite]:
    if not path.exists():
        with FileLock(path.with_suffix(".creating")):
            create_file(path)
    require_not_empty(path)
    database = Sqlite(path)
    try:
        await bring_up_to_date(database)
        yield database
    finally:
        await database.close()


def require_not_empty(path: Path) -> None:
    """SQLite would treat a file of zero bytes, or of one as `echo >` leaves it, as a new database."""
    if path.stat().st_size <= 1:
        remedy = "Bring back a copy with: headrace restore FILE. To start with no data, delete it."
        raise HeadraceError("bad_data", f"{path} is empty, so its data has been lost. {remedy}")


async def bring_up_to_date(database: Database) -> None:
    await migrate(database)
    store = SqlStore(database)
    if not await own_value(store, "digestKey"):
        await keep_own_value(database, "digestKey", os.urandom(32))
    if not await own_value(store, "knowsCustomers"):
        from headrace.operations.upgrade import assign_customers

        await assign_customers(store)
        await keep_own_value(database, "knowsCustomers", True)
    if await own_value(store, "restoredAt") == NOT_YET_RESTORED:
        await set_restored_at(database, time.time())


async def keep_own_value(database: Database, name: str, value: object) -> None:
    """Store one of the engine's own values, unless another process has just done so."""
    sql = "INSERT INTO state VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
    await database.transact([(sql, (OWN_SCOPE, name, pack(value)))])


async def set_restored_at(database: Database, when: float) -> None:
    await SqlStore(database).commit([StateRow(OWN_SCOPE, "restoredAt", pack(when))])
