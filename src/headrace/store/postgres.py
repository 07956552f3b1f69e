"""PostgreSQL, for processes that share one database."""

import re
import socket
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from itertools import count
from typing import Any
from weakref import WeakSet

import asyncpg

from headrace.common.errors import HeadraceError
from headrace.store import channel_binding
from headrace.store.database import Statement
from headrace.store.postgres_url import PostgresUrl

_QUERY_SECONDS = 60
_SESSION = """
    -- A statement must see what was committed while it waited for a lock.
    SET default_transaction_isolation = 'read committed';
    -- A process that freezes, or whose machine vanishes, must not keep its locks.
    SET idle_in_transaction_session_timeout = '5s';
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'
"""
"""These are set after connecting, because a pooler such as PgBouncer refuses them as start-up parameters."""
_PERMANENT_ERRORS = ("22", "23", "42", "54")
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
    def __init__(self, url: str, connections: int, query_seconds: float | None = _QUERY_SECONDS) -> None:
        self._query_seconds = query_seconds
        self.types = {
            "id": "BIGINT PRIMARY KEY",
            "integer": "BIGINT",
            "real": "DOUBLE PRECISION",
            "blob": "BYTEA",
        }
        self._url = PostgresUrl.read(url)
        self._pooled: WeakSet[Any] = WeakSet()
        self._pool = asyncpg.create_pool(
            min_size=0,
            max_size=connections,
            init=self._init_connection,
            reset=_skip_reset,
            connect=self._connect,
        )

    async def open(self) -> None:
        with translating_errors():
            await self._pool
            encoding = await self._pool.fetchval("SHOW server_encoding")
        if encoding not in ("UTF8", "SQL_ASCII"):
            await self.close()
            raise HeadraceError(
                "bad_settings", f"Its encoding is {encoding}. Create one with ENCODING 'UTF8'."
            )

    async def connect(self) -> "asyncpg.Connection[asyncpg.Record]":
        """A connection outside the pool, to listen on."""
        with translating_errors():
            connection: asyncpg.Connection[asyncpg.Record] = await self._connect()
            await connection.execute(_SESSION)
            return connection

    async def fetch(
        self, sql: str, parameters: Sequence[Any] = (), *, slow: bool = False
    ) -> list[tuple[Any, ...]]:
        with translating_errors():
            return await Transaction(self._pool).fetch(sql, parameters)

    async def transact(self, statements: Sequence[Statement]) -> None:
        async with self.transaction() as transaction:
            await transaction.run(statements)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """If this raises `unavailable`, the commit may have happened all the same."""
        with translating_errors():
            async with self._pool.acquire() as connection, connection.transaction():
                yield Transaction(connection)

    def drop_connections(self) -> None:
        """Close all pooled connections.

        One to a machine that has vanished would block a query until its timeout.
        """
        for connection in list(self._pooled):
            connection.terminate()

    async def purge(self) -> None:
        """Do nothing: dead rows are left to the server's vacuum and its archive settings."""

    async def close(self) -> None:
        self._pool.terminate()

    async def _connect(self, *_: Any, **__: Any) -> Any:
        url = self._url
        connect: Any = channel_binding.connect if url.needs_channel_binding else asyncpg.connect
        connection = await connect(
            url.dsn,
            host=url.hosts,
            port=url.ports,
            timeout=url.connect_seconds,
            command_timeout=self._query_seconds,
            server_settings={"application_name": "headrace"},  # Workers find each other's connections by it.
            target_session_attrs="read-write",
        )
        end = connection._transport.get_extra_info("socket")
        if end.family in (socket.AF_INET, socket.AF_INET6):
            for option in url.socket_options:
                end.setsockopt(*option)
        return connection

    async def _init_connection(self, connection: Any) -> None:
        self._pooled.add(connection)
        await connection.execute(_SESSION)
        await connection.set_type_codec("text", schema="pg_catalog", encoder=_hide_nul, decoder=_restore_nul)


@contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError) as error:
        is_lasting = (getattr(error, "sqlstate", None) or "").startswith(_PERMANENT_ERRORS)
        cause = str(error).partition("\n")[0].rstrip(".") or "it gave no answer in time"
        raise HeadraceError("unavailable", f"PostgreSQL: {cause}.", transient=not is_lasting) from error


async def _skip_reset(connection: Any) -> None:
    """Replaces the pool's own reset, which would undo the session's settings and cost a round trip."""


def _hide_nul(text: str) -> str:
    """PostgreSQL's text cannot hold NUL, and an id that a caller chose can."""
    return text.replace("\1", "\1\2").replace("\0", "\1\3")


def _restore_nul(text: str) -> str:
    return text.replace("\1\3", "\0").replace("\1\2", "\1")


@lru_cache(maxsize=2048)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)
