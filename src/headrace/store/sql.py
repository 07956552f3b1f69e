"""The engine's store, in SQL that every supported database understands."""

from collections import Counter
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any

from headrace.store.database import Database, Statement
from headrace.store.rows import UNFINISHED, ConversationKey, Deletion, LogRow, Status, Unfinished
from headrace.store.tables import TABLES, R, Row

HAS_OPEN_STATUS = f"status <> 'completed' AND status IN ({', '.join(map(repr, sorted(UNFINISHED)))})"
"""The first condition is redundant, but it lets the planner use the partial index."""
UNFINISHED_COLUMNS = (
    "COALESCE(runs.place, id), id, flow_identity, runs.session, verified_customer, status, wake_at, updated"
)
_ROWS_PER_STATEMENT = 128


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        await self.database.transact(writes(rows, deletions))

    async def find(self, table: type[R], *key: Any, last: int | None = None) -> Sequence[R]:
        is_unbounded = last is None and len(key) < TABLES[table].key_length and table is not LogRow
        sql = _select(table, len(key), last is not None)
        found = await self.database.fetch(sql, key if last is None else (*key, last), slow=is_unbounded)
        return [table(*row) for row in (found if last is None else reversed(found))]

    async def unfinished(self) -> Sequence[Unfinished]:
        sql = f"SELECT {UNFINISHED_COLUMNS} FROM runs WHERE {HAS_OPEN_STATUS} AND has_ended = 0"
        return sorted(map(as_unfinished, await self.database.fetch(sql, slow=True)))

    async def count_unfinished(self) -> Counter[tuple[str, Status]]:
        sql = f"SELECT flow, status, COUNT(*) FROM runs WHERE {HAS_OPEN_STATUS} GROUP BY status, flow"
        return Counter(
            {(flow, status): count for flow, status, count in await self.database.fetch(sql, slow=True)}
        )


def as_unfinished(columns: Sequence[Any]) -> Unfinished:
    place, id, flow, session, customer, *rest = columns
    return Unfinished(place, id, ConversationKey(customer or session, flow, "session", session), *rest)


async def select(database: Database, table: type[R], where: str, parameters: Sequence[Any] = ()) -> list[R]:
    """`where` is the rest of the query, which may also order and limit."""
    declared = TABLES[table]
    sql = f"SELECT {', '.join(declared.columns)} FROM {declared.name} WHERE {where}"
    return [table(*row) for row in await database.fetch(sql, parameters, slow=True)]


async def pages(database: Database, table: type[R]) -> AsyncIterator[list[R]]:
    """All of a table, in key order."""
    key = TABLES[table].key
    columns, after = ", ".join(key), Row()
    while True:
        where = f"({columns}) > ({', '.join('?' * len(key))})" if after else "TRUE"
        rows = await select(database, table, f"{where} ORDER BY {columns} LIMIT {_ROWS_PER_STATEMENT}", after)
        if not rows:
            return
        yield rows
        after = rows[-1][: len(key)]


def writes(rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> list[Statement]:
    removals = [
        (f"DELETE FROM {TABLES[table].name} {_where_key(table, len(key))}", key) for table, key in deletions
    ]
    return [*removals, *_upserts(rows)]


def _upserts(all_rows: Iterable[Row]) -> Iterator[Statement]:
    for table, table_rows in groupby(all_rows, type):
        while batch := list(islice(table_rows, _ROWS_PER_STATEMENT)):
            yield _upsert(table, len(batch)), list(chain.from_iterable(batch))


@lru_cache(maxsize=2048)
def _upsert(table: type[Row], count: int) -> str:
    name, columns, key = TABLES[table].name, TABLES[table].columns, TABLES[table].key
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns[len(key) :])
    return (
        f"INSERT INTO {name} ({', '.join(columns)}) VALUES {values} "
        f"ON CONFLICT ({', '.join(key)}) DO UPDATE SET {updates}"
    )


@lru_cache
def _select(table: type[Row], given: int, newest_first: bool) -> str:
    declared = TABLES[table]
    order = ", ".join(column + " DESC" * newest_first for column in declared.key)
    limit = " LIMIT ?" * newest_first
    columns = ", ".join(declared.columns)
    return f"SELECT {columns} FROM {declared.name} {_where_key(table, given)} ORDER BY {order}{limit}"


def _where_key(table: type[Row], given: int) -> str:
    return "WHERE " + " AND ".join(f"{column} = ?" for column in TABLES[table].key[:given]) if given else ""
