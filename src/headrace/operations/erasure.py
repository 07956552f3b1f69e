"""Finds and removes what belongs to a customer or a conversation, in every table that declares such content."""

from collections.abc import Collection, Sequence
from typing import Any

from headrace.engine.conversation import StoredState
from headrace.engine.state import customer_mark
from headrace.store.database import Database, Statement
from headrace.store.rows import ConversationKey, ConversationRow, Deletion, RunRow, StateRow, TurnRow
from headrace.store.sql import HAS_OPEN_STATUS, select, writes
from headrace.store.tables import TABLES, Row

SCOPE = "erasures"
"""The state scope for when each customer was last erased, by a keyed hash of their id. A restore uses it."""
_RUNS_PER_COMMIT = 200
_OWNS_SESSION = "session = ? AND kept = 1 AND COALESCE(verified_customer, session) = ?"
_OWNS_HISTORY = "history = ? AND COALESCE(verified_customer, history) = ?"
_USES_ONLY_HISTORY = f"{_OWNS_HISTORY} AND history <> customer"
_SUMMARIES_OF_THEIR_TURNS = """
    DELETE FROM summaries WHERE (customer, flow, kind, id)
    IN (SELECT customer, flow, kind, id FROM turns WHERE author = ?)
"""
"""A shared history's summary is written again from the turns that remain."""


async def aliases(database: Database, customer: str) -> list[str]:
    """The customer's id, and the generated ids of their sessions, under which those sessions are stored."""
    sql = "SELECT DISTINCT session FROM runs WHERE customer = ? AND kept = 1 AND verified_customer IS NULL"
    sessions = await database.fetch(sql, (customer,), slow=True)
    return list(dict.fromkeys([customer, *(session for (session,) in sessions)]))


async def runs_of_customer(database: Database, customer: str) -> list[int]:
    """The customer's runs, and runs for another customer that used one of this customer's conversations."""
    found: set[int] = set()
    for alias in await aliases(database, customer):
        owned = (alias, alias)
        conditions = ("customer = ?", (alias,)), (_OWNS_SESSION, owned), (_USES_ONLY_HISTORY, owned)
        found.update(await _ids(database, *conditions))
    return sorted(found)


async def conversations_of_customer(database: Database, customer: str) -> list[ConversationRow]:
    """The customer's conversations, and the sessions that used their histories and so hold the same messages."""
    rows = []
    for alias in await aliases(database, customer):
        rows += await select(database, ConversationRow, "customer = ? ORDER BY updated DESC", (alias,))
    sessions = f"""
        SELECT session, flow_identity, 'session', session FROM runs WHERE {_USES_ONLY_HISTORY}
        UNION SELECT customer, flow, kind, id FROM turns WHERE author = ? AND kind = 'session'
    """
    named = await select(
        database, ConversationRow, f"(customer, flow, kind, id) IN ({sessions})", (customer,) * 3
    )
    # A guest may have named it, and been refused.
    rows += [row for row in named if not StoredState.of(row).verified_by]
    return list({row.key: row for row in rows}.values())


async def runs_of_conversation(database: Database, key: ConversationKey, flows: Collection[str]) -> list[int]:
    """The runs that used a conversation. `flows` are the flows whose runs can reach it."""
    in_flows, owned = f"flow_identity IN ({_placeholders(flows)})", (*flows, key.id, key.customer)
    if key.kind == "session":
        return await _ids(
            database, (f"flow_identity = ? AND {_OWNS_SESSION}", (key.flow, key.id, key.customer))
        )
    # Each half can use an index.
    return await _ids(
        database,
        (f"{in_flows} AND {_OWNS_HISTORY} AND customer = ?", (*owned, key.id)),
        (f"{in_flows} AND {_USES_ONLY_HISTORY}", owned),
    )


async def open_runs(database: Database, run_ids: Collection[int]) -> dict[int, str]:
    """The status of each of these runs that is unfinished or uncertain."""
    wanted = set(run_ids)
    rows = await database.fetch(f"SELECT id, status FROM runs WHERE {HAS_OPEN_STATUS}", slow=True)
    return {id: status for id, status in sorted(rows) if id in wanted}


async def state_of(database: Database, customers: list[str]) -> list[Deletion]:
    """The values that nodes keep between runs for these customers."""
    marks = list(map(customer_mark, customers))
    keys = await database.fetch("SELECT scope, name FROM state", slow=True)
    return [(StateRow, key) for key in keys if any(mark in key[1] for mark in marks)]


async def erase_runs(database: Database, run_ids: Sequence[int]) -> None:
    for start in range(0, len(run_ids), _RUNS_PER_COMMIT):
        batch, statements = run_ids[start : start + _RUNS_PER_COMMIT], []
        for row_type, table in TABLES.items():
            if table.run:
                statements += await _erasing(
                    database, row_type, f"{table.run} IN ({_placeholders(batch)})", batch
                )
        await database.transact(statements)


async def erase_customer(database: Database, customer: str, run_ids: Sequence[int]) -> None:
    """Erase a customer's rows and the given runs.

    Any other run of theirs is left whole, because it may be in progress. The runs are erased last, because
    the aliases are found through them.
    """
    for alias in await aliases(database, customer):
        await erase_what_outlived_its_run(database, alias)
        await database.transact([(_SUMMARIES_OF_THEIR_TURNS, (alias,))])
        for row_type, table in TABLES.items():
            for column in () if table.run else table.customer:
                await database.transact(await _erasing(database, row_type, f"{column} = ?", (alias,)))
    await erase_runs(database, run_ids)


async def erase_where_nothing_runs(database: Database, customer: str) -> None:
    """Erase a customer from a database that no engine is using, such as shadow mode's."""
    conversations = await conversations_of_customer(database, customer)
    deletions = await state_of(database, await aliases(database, customer))
    deletions += [(table, row.key) for row in conversations for table in (ConversationRow, TurnRow)]
    if deletions:
        await database.transact(writes((), deletions))
    await erase_customer(database, customer, await runs_of_customer(database, customer))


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


def _placeholders(values: Collection[Any]) -> str:
    return ", ".join("?" * len(values))
