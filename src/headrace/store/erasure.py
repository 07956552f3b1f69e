"""Finds and removes what belongs to a customer or a conversation, in every table that declares such content."""

from collections.abc import Collection, Sequence
from typing import Any

from headrace.engine.state import customer_mark
from headrace.engine.store import ConversationKey, RunRow
from headrace.engine.tables import TABLES, Row
from headrace.store.database import Database, Statement
from headrace.store.rows import HAS_OPEN_STATUS, select, writes

_RUNS_PER_COMMIT = 200
_OWNS_SESSION = "session = ? AND kept = 1 AND COALESCE(verified_customer, session) = ?"
_OWNS_HISTORY = "history = ? AND COALESCE(verified_customer, history) = ?"


async def aliases(database: Database, customer: str) -> list[str]:
    """The customer's id, and those of their sessions that nobody named, which go by their own."""
    sql = "SELECT DISTINCT session FROM runs WHERE customer = ? AND kept = 1 AND verified_customer IS NULL"
    sessions = await database.fetch(sql, (customer,), slow=True)
    return list(dict.fromkeys([customer, *(session for (session,) in sessions)]))


async def runs_of_customer(database: Database, customer: str) -> list[int]:
    """Also those that are for someone else in name, but used one of this customer's conversations."""
    return await _ids(
        database,
        ("customer = ?", (customer,)),
        (_OWNS_SESSION, (customer, customer)),
        (f"{_OWNS_HISTORY} AND history <> customer", (customer, customer)),
    )


async def runs_of_conversation(database: Database, key: ConversationKey, flows: Collection[str]) -> list[int]:
    """`flows` are those whose runs can come to it."""
    in_flows, owned = f"flow_identity IN ({_places(flows)})", (*flows, key.id, key.customer)
    if key.kind == "session":
        return await _ids(
            database, (f"flow_identity = ? AND {_OWNS_SESSION}", (key.flow, key.id, key.customer))
        )
    # Each half can use an index.
    return await _ids(
        database,
        (f"{in_flows} AND {_OWNS_HISTORY} AND customer = ?", (*owned, key.id)),
        (f"{in_flows} AND {_OWNS_HISTORY} AND history <> customer", owned),
    )


async def open_runs(database: Database, run_ids: Collection[int]) -> dict[int, str]:
    """The status of those among them that are unfinished or uncertain."""
    wanted = set(run_ids)
    rows = await database.fetch(f"SELECT id, status FROM runs WHERE {HAS_OPEN_STATUS}", slow=True)
    return {id: status for id, status in sorted(rows) if id in wanted}


async def has_state(database: Database, customers: list[str]) -> bool:
    marks = list(map(customer_mark, customers))
    return any(
        mark in name
        for (name,) in await database.fetch("SELECT name FROM state", slow=True)
        for mark in marks
    )


async def erase_runs(database: Database, run_ids: Sequence[int]) -> None:
    for start in range(0, len(run_ids), _RUNS_PER_COMMIT):
        batch, statements = run_ids[start : start + _RUNS_PER_COMMIT], []
        for row_type, table in TABLES.items():
            if table.run:
                statements += await _erasing(database, row_type, f"{table.run} IN ({_places(batch)})", batch)
        await database.transact(statements)


async def erase_customer(database: Database, customer: str) -> None:
    """Their own id goes last, because a second try finds the other ids by its runs."""
    for alias in reversed(await aliases(database, customer)):
        await erase_runs(database, await runs_of_customer(database, alias))
        for row_type, table in TABLES.items():
            for column in table.customer:
                if statements := await _erasing(database, row_type, f"{column} = ?", (alias,)):
                    await database.transact(statements)


async def erase_what_outlived_its_run(database: Database, customer: str) -> None:
    for row_type, table in TABLES.items():
        if table.run and table.customer and row_type is not RunRow:
            has_no_run = f"NOT EXISTS (SELECT 1 FROM runs WHERE runs.id = {table.name}.{table.run})"
            where = f"{table.customer[0]} = ? AND {has_no_run}"
            if statements := await _erasing(database, row_type, where, (customer,)):
                await database.transact(statements)


async def _erasing(
    database: Database, row_type: type[Row], where: str, values: Sequence[Any]
) -> list[Statement]:
    match (table := TABLES[row_type]).on_erasure:
        case "keep":
            return []
        case "delete":
            return [(f"DELETE FROM {table.name} WHERE {where}", values)]
        case change:
            return writes(map(change, await select(database, row_type, where, values)))


async def _ids(database: Database, *conditions: Statement) -> list[int]:
    found: set[int] = set()
    for where, values in conditions:
        found.update(
            id for (id,) in await database.fetch(f"SELECT id FROM runs WHERE {where}", values, slow=True)
        )
    return sorted(found)


def _places(values: Collection[Any]) -> str:
    return ", ".join("?" * len(values))
