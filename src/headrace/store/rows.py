"""The engine's store, in SQL that every supported database understands."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import chain, groupby, islice
from typing import Any

from headrace.engine import store as rows
from headrace.engine.store import KEY_LENGTH, UNFINISHED, Deletion, R, Row, Unfinished
from headrace.store.database import Database, Statement

TABLES: dict[type[Row], str] = {
    rows.RunRow: "runs",
    rows.LogRow: "logs",
    rows.ConversationRow: "conversations",
    rows.TurnRow: "turns",
    rows.StateRow: "state",
    rows.OnceRow: "once",
    rows.ClaimRow: "claims",
    rows.ApprovalRow: "approvals",
    rows.FileRow: "files",
    rows.VersionRow: "versions",
    rows.SourceRow: "sources",
}
IS_UNFINISHED = f"status <> 'completed' AND status IN ({', '.join(map(repr, sorted(UNFINISHED)))})"
"""The first half lets the partial index apply."""
_ROWS_PER_STATEMENT = 128


class SqlStore:
    def __init__(self, database: Database) -> None:
        self.database = database

    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        await self.database.transact(writes(rows, deletions))

    async def find(self, table: type[R], *key: Any, last: int | None = None) -> Sequence[R]:
        is_unbounded = last is None and len(key) < KEY_LENGTH[table] and table is not rows.LogRow
        sql = _select(table, len(key), last is not None)
        found = await self.database.fetch(sql, key if last is None else (*key, last), slow=is_unbounded)
        return [table(*row) for row in (found if last is None else reversed(found))]

    async def unfinished(self) -> Sequence[Unfinished]:
        sql = f"SELECT {', '.join(Unfinished._fields)} FROM runs WHERE {IS_UNFINISHED}"
        return sorted(Unfinished(*row) for row in await self.database.fetch(sql, slow=True))


def writes(rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> list[Statement]:
    removals = [
        (f"DELETE FROM {TABLES[table]} {_where_key(table, len(key))}", key) for table, key in deletions
    ]
    return [*removals, *_upserts(rows)]


def _upserts(all_rows: Iterable[Row]) -> Iterator[Statement]:
    for table, table_rows in groupby(all_rows, type):
        while batch := list(islice(table_rows, _ROWS_PER_STATEMENT)):
            yield _upsert(table, len(batch)), list(chain.from_iterable(batch))


def _columns(table: Any) -> tuple[str, ...]:
    return tuple(table._fields)


@lru_cache(maxsize=2048)
def _upsert(table: type[Row], count: int) -> str:
    columns, key_length = _columns(table), KEY_LENGTH[table]
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    updates = ", ".join(f"{column} = excluded.{column}" for column in columns[key_length:])
    return (
        f"INSERT INTO {TABLES[table]} ({', '.join(columns)}) VALUES {values} "
        f"ON CONFLICT ({', '.join(columns[:key_length])}) DO UPDATE SET {updates}"
    )


@lru_cache
def _select(table: type[Row], given: int, newest_first: bool) -> str:
    columns = _columns(table)
    order = ", ".join(column + " DESC" * newest_first for column in columns[: KEY_LENGTH[table]])
    limit = " LIMIT ?" * newest_first
    return (
        f"SELECT {', '.join(columns)} FROM {TABLES[table]} {_where_key(table, given)} ORDER BY {order}{limit}"
    )


def _where_key(table: type[Row], given: int) -> str:
    return "WHERE " + " AND ".join(f"{column} = ?" for column in _columns(table)[:given]) if given else ""
