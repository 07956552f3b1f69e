"""Copies a project's database, and restores a copy without repeating what has happened since."""

import shutil
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack
from pathlib import Path
from typing import NamedTuple

from headrace.common.errors import HeadraceError
from headrace.engine import budget
from headrace.engine.digests import keyed_digest
from headrace.nodes.factory.guarding import history
from headrace.operations import databases, erasure
from headrace.project.data_folder import DataFolder
from headrace.store.rows import IdempotencyKeyRow, OnceRow, StateRow, own_value
from headrace.store.sql import SqlStore, pages
from headrace.store.sqlite import Sqlite, require_intact
from headrace.store.tables import TABLES


class Restored(NamedTuple):
    unfinished: int
    replaced: Path | None
    """Where the replaced database was copied to."""


async def back_up(folder: DataFolder, target: Path) -> None:
    nothing = HeadraceError(
        "not_found", f"There is nothing to back up: {folder.path.parent} has never been run."
    )
    if not folder.database.exists():
        raise nothing
    partial = target.with_name(f"{target.name}.partial")
    databases.require_not_empty(folder.database)
    # Neither database is migrated, because an older server may be using the data.
    async with AsyncExitStack() as stack:
        stack.push_async_callback((source := Sqlite(folder.database)).close)
        if not await source.fetch("SELECT 1 FROM versions LIMIT 1"):
            raise nothing
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        await source.backup(partial)
        stack.push_async_callback((copy := Sqlite(partial)).close)
        await databases.set_restored_at(copy, databases.NOT_YET_RESTORED)
    partial.replace(target)


async def restore(folder: DataFolder, backup: Path) -> Restored:
    """Restore a backup. A failure or interruption before the final rename leaves the project as it was."""
    require_intact(backup)
    folder.lock()
    incoming = folder.path / "restoring"
    try:
        _remove(incoming)
        shutil.copyfile(backup, incoming)
        await _carry_over(folder.database, incoming)
        async with databases.open_sqlite(incoming) as database:
            await databases.set_restored_at(database, time.time())
            unfinished = len(await SqlStore(database).unfinished())
        replaced = _save_replaced(folder.database, backup)
        incoming.replace(folder.database)
        return Restored(unfinished, replaced)
    finally:
        _remove(incoming)
        folder.unlock()


async def _carry_over(present: Path, incoming: Path) -> None:
    """If the present database can still be read, copy its used keys, guard histories and spending."""
    try:
        require_intact(present)
    except HeadraceError:
        return
    async with databases.open_sqlite(present) as source, AsyncExitStack() as stack:
        stack.push_async_callback((target := Sqlite(incoming)).close)
        key = await own_value(SqlStore(source), "digestKey")
        await databases.keep_own_value(target, "digestKey", key)  # A copy in an earlier format has none.
        await databases.bring_up_to_date(target)
        if await own_value(store := SqlStore(target), "digestKey") != key:
            return  # The two databases are unrelated.
        for table in (OnceRow, IdempotencyKeyRow):
            async for rows in pages(source, table):
                await store.commit(rows)
        for scope in (history.SCOPE, budget.SCOPE):
            await store.commit(await SqlStore(source).find(StateRow, scope), [(StateRow, (scope,))])
        await _erase_again(store, await SqlStore(source).find(StateRow, erasure.SCOPE), key)


async def _erase_again(copy: SqlStore, erasures: Sequence[StateRow], key: bytes) -> None:
    """Erase again the customers who were erased after the backup was made."""
    since = {row.name for row in set(erasures) - set(await copy.find(StateRow, erasure.SCOPE))}
    if not since:
        return
    owners = (f"SELECT {column} FROM {table.name}" for table in TABLES.values() for column in table.customer)
    for (customer,) in await copy.database.fetch(" UNION ".join(owners), slow=True):
        if keyed_digest(key, customer) in since:
            await erasure.erase_where_nothing_runs(copy.database, customer)
    await copy.commit(erasures)


def _save_replaced(present: Path, backup: Path) -> Path | None:
    """Copy the present database next to the backup, so that no old customer data stays in the data folder."""
    if not present.exists():
        return None
    replaced = backup.with_name(f"{backup.name}.replaced-{time.strftime('%Y%m%d-%H%M%S')}")
    for suffix in ("", "-wal"):
        if Path(f"{present}{suffix}").exists():
            shutil.copy(f"{present}{suffix}", f"{replaced}{suffix}")
            Path(f"{replaced}{suffix}").chmod(0o600)
    _remove(present, "-wal", "-shm")
    return replaced


def _remove(database: Path, *suffixes: str) -> None:
    for suffix in suffixes or ("", "-wal", "-shm"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
