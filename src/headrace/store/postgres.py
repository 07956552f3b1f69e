"""PostgreSQL, for processes that share one database."""

import re
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from itertools import count
from typing import Any

import asyncpg

from headrace.errors import HeadraceError
from headrace.store.database import Statement

_CONNECT_SECONDS = 5
_QUERY_SECONDS = 60
_SESSION = {
    "application_name": "headrace",
    # A process that freezes in the middle of a commit must not keep its locks.
    "idle_in_transaction_session_timeout": "5s",
}
_ALWAYS_SYNC = (
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'"
)
_LASTING_FAULTS = ("22", "23", "42", "54")
"""The classes of SQLSTATE that blame the statement or its data, so that trying again cannot help."""


class Transaction:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return [tuple(row) for row in await self._connection.fetch(_numbered(sql), *parameters)]

    async def run(self, statements: Sequence[Statement]) -> None:
        for statement in statements:
            await self.fetch(*statement)


class Postgres:
    def __init__(self, url: str, connections: int) -> None:
        self.types = {
            "id": "BIGINT PRIMARY KEY",
            "integer": "BIGINT",
            "real": "DOUBLE PRECISION",
            "blob": "BYTEA",
        }
        self._options: dict[str, Any] = {
            "dsn": url,
            "timeout": _CONNECT_SECONDS,
            "command_timeout": _QUERY_SECONDS,
            "server_settings": _SESSION,
        }
        self._pool = asyncpg.create_pool(
            min_size=0, max_size=connections, init=_prepare, reset=_leave_as_it_is, **self._options
        )

    async def open(self) -> None:
        with explained():
            await self._pool
            await self._pool.execute("SELECT 1")

    async def connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        """A connection outside the pool, to listen on."""
        with explained():
            connection: asyncpg.Connection[asyncpg.Record] = await asyncpg.connect(**self._options)
            return connection

    async def fetch(
        self, sql: str, parameters: Sequence[Any] = (), *, slow: bool = False
    ) -> list[tuple[Any, ...]]:
        with explained():
            return await Transaction(self._pool).fetch(sql, parameters)

    async def transact(self, statements: Sequence[Statement]) -> None:
        async with self.transaction() as transaction:
            await transaction.run(statements)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """If this raises `unavailable`, the commit may have happened all the same."""
        with explained():
            async with self._pool.acquire() as connection, connection.transaction():
                yield Transaction(connection)

    async def close(self) -> None:
        self._pool.terminate()


@contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
        is_lasting = (getattr(error, "sqlstate", None) or "").startswith(_LASTING_FAULTS)
        cause = str(error).partition("\n")[0].rstrip(".") or "it gave no answer in time"
        raise HeadraceError("unavailable", f"PostgreSQL: {cause}.", transient=not is_lasting) from error


async def _prepare(connection: Any) -> None:
    await connection.execute(_ALWAYS_SYNC)
    await connection.set_type_codec("text", schema="pg_catalog", encoder=_hide_nul, decoder=_restore_nul)


async def _leave_as_it_is(connection: Any) -> None:
    """Nothing is set for a session, so the pool's own reset would be a round trip for nothing."""


def _hide_nul(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, and an id that a caller chose can."""
    return text.replace("\1", "\1\2").replace("\0", "\1\3")


def _restore_nul(text: str) -> str:
    return text.replace("\1\3", "\0").replace("\1\2", "\1")


@lru_cache(maxsize=2048)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
