"""Upgrades format 2 of the database, which did not store a run's customer, by reading each run's input.

The upgrade may be interrupted at any point, and then starts again.
"""

import logging
import re
from contextlib import suppress
from itertools import groupby

from headrace.common.errors import HeadraceError
from headrace.engine.digests import keyed_digest
from headrace.engine.log import StoredRun
from headrace.engine.trigger import Address, Trigger
from headrace.engine.versions import Versions
from headrace.nodes.factory.guarding import history
from headrace.project.catalog import compile_graph
from headrace.store.database import Database, Statement
from headrace.store.long_names import restored
from headrace.store.rows import UNFINISHED, Kind, LogRow, OnceRow, RunRow, StateRow, own_value
from headrace.store.sql import SqlStore, pages, select, writes
from headrace.store.sqlite import Sqlite

log = logging.getLogger("headrace")
_UNNAMED_SESSION = re.compile(r"[0-9a-f]{32}")
_PLAIN = "plain:"
_PLAIN_GUARDS = "guards"


async def assign_customers(store: SqlStore) -> None:
    database = store.database
    if not await database.fetch("SELECT 1 FROM versions LIMIT 1"):
        return
    log.warning("Upgrading the database. This reads every stored run once.")
    await _assign_runs(store)
    for table in ("once", "approvals"):
        of_its_run = f"SELECT customer FROM runs WHERE runs.id = {table}.run"
        await database.transact([(f"UPDATE {table} SET customer = ({of_its_run})", ())])
    await _hash_once_keys(database, key := await own_value(store, "digestKey"))
    await _hash_guard_names(store, key)
    if isinstance(database, Sqlite):
        await database.compact()  # Its free pages still hold what was deleted before.


async def _assign_runs(store: SqlStore) -> None:
    database, versions = store.database, Versions(store, compile_graph)
    owned: set[tuple[str, Kind, str]] = set()
    async for rows in pages(database, RunRow):
        found = await select(
            database, LogRow, "run BETWEEN ? AND ? ORDER BY run, position", (rows[0].id, rows[-1].id)
        )
        logs = {run: list(each) for run, each in groupby(found, lambda row: row.run)}
        changed, statements = [], list[Statement]()
        for row in rows:
            address, history_flow = await _address(versions, StoredRun(row, logs.get(row.id, [])))
            changed.append(_with_address(row, address))
            used: list[tuple[str, Kind, str]] = [(row.flow, "session", row.session)] * row.kept
            used += [(history_flow, "history", address.history)] if address.history else []
            for conversation in used if address.verified_customer else ():
                if conversation not in owned:  # A conversation belongs to the first customer who used it.
                    owned.add(conversation)
                    statements += _assign_owner(conversation, address.verified_customer)
        await database.transact([*writes(changed), *statements])


async def _address(versions: Versions, run: StoredRun) -> tuple[Address, str]:
    """A run's address, and the id of the flow that holds its history."""
    row = run.row
    named = row.session if row.kept and not _UNNAMED_SESSION.fullmatch(row.session) else None
    with suppress(HeadraceError):
        trigger = (await versions.graph(row.version)).nodes.get(f"{row.flow}/{row.trigger}")
        if isinstance(trigger, Trigger):
            return trigger.address(run.values[0], named), (trigger.memory or trigger).flow.id
    return Address(named, None, None, named), row.flow


def _with_address(row: RunRow, address: Address) -> RunRow:
    return row._replace(
        has_ended=int(row.status not in UNFINISHED),
        flow_identity=row.flow,
        customer=address.customer or (row.session if row.kept else None),
        verified_customer=address.verified_customer,
        history=address.history,
    )


def _assign_owner(conversation: tuple[str, Kind, str], customer: str | None) -> list[Statement]:
    where = "customer = ? AND flow = ? AND kind = ? AND id = ?"
    values = (customer, conversation[2], *conversation)
    return [
        (f"UPDATE {table} SET customer = ? WHERE {where}", values) for table in ("conversations", "turns")
    ]


async def _hash_guard_names(store: SqlStore, key: bytes) -> None:
    rows = await store.find(StateRow, _PLAIN_GUARDS)
    plain = rows if isinstance(store.database, Sqlite) else map(restored, rows)
    hashed = [StateRow(history.SCOPE, keyed_digest(key, row.name), row.value) for row in plain]
    await store.commit(hashed, [(StateRow, (_PLAIN_GUARDS,))])


async def _hash_once_keys(database: Database, key: bytes) -> None:
    async for rows in pages(database, OnceRow):
        plain = [row for row in rows if row.digest.startswith(_PLAIN)]
        hashed = [row._replace(digest=keyed_digest(key, row.digest.removeprefix(_PLAIN))) for row in plain]
        if plain:
            await database.transact(writes(hashed, [(OnceRow, row[:2]) for row in plain]))
