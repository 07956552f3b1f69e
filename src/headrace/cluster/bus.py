"""Messages between processes, by LISTEN and NOTIFY.

They may be lost, so code that waits for one also polls.
"""

import asyncio
import base64
import logging
import math
import os
import time
from contextlib import suppress
from typing import Any

from headrace.cluster.schema import LOCK_SPACE
from headrace.cluster.waiting import wait_event
from headrace.common.errors import HeadraceError
from headrace.common.values import pack, unpack
from headrace.engine.ids import Ids
from headrace.engine.topics import Topics
from headrace.store.postgres import Postgres, translating_errors

log = logging.getLogger("headrace")
PROCESSES = 1024
_BROADCAST = "headrace"
_CHUNK_BYTES = 7900
"""A notification carries less than 8,000 bytes."""
_PING_SECONDS = 5
_TAKE_FREE_NUMBER = f"""
    SELECT ($2 + n) % {PROCESSES} FROM generate_series(0, {PROCESSES - 1}) n
    WHERE pg_try_advisory_lock($1, ($2 + n) % {PROCESSES}) LIMIT 1
"""
_NUMBERS_TAKEN = f"""
    SELECT COUNT(*) FROM pg_locks WHERE locktype = 'advisory' AND classid = ? AND objsubid = 2
    AND objid < {PROCESSES} AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""
_TERMINATE_FROZEN_SESSIONS = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = 'headrace' AND usename = current_user AND state = 'active'
    AND wait_event IN ('ClientRead', 'ClientWrite') AND query_start < now() - interval '5 seconds'
    AND pid IN (SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock')
"""
"""Ends frozen sessions that block others.

PostgreSQL's own timeout misses a client that stops mid-statement.
"""


class _Ids(Ids):
    """Ids that are unique in the cluster: each process holds its number as an advisory lock while connected."""

    async def take_number(self, connection: Any) -> None:
        number = await connection.fetchval(_TAKE_FREE_NUMBER, LOCK_SPACE, self._process)
        if number is None:
            raise HeadraceError("overloaded", f"A cluster takes at most {PROCESSES} processes.")
        self._process = number


class Bus(Topics):
    may_lose_messages = True

    def __init__(self, database: Postgres) -> None:
        super().__init__()
        self._database = database
        self.address = f"headrace_{os.urandom(8).hex()}"
        """The channel for messages that only this process needs."""
        self.ids = _Ids()
        self._outgoing: dict[str, list[tuple[Any, ...]]] = {}
        self._chunks: list[str] = []
        self._sender: asyncio.Task[None] | None = None
        self._changed_at = -math.inf

    async def open(self) -> None:
        await self._connect()
        self._keepalive = asyncio.create_task(self._stay_connected())

    async def close(self) -> None:
        self._keepalive.cancel()
        await asyncio.wait(filter(None, (self._keepalive, self._sender)))
        self._connection.terminate()

    @property
    def is_up(self) -> bool:
        return not self._connection.is_closed()

    @property
    def seconds_unchanged(self) -> float:
        """The seconds since the connection was last lost or restored."""
        return time.monotonic() - self._changed_at

    async def is_alone(self) -> bool:
        return await self._database.fetch(_NUMBERS_TAKEN, (LOCK_SPACE,)) == [(1,)]

    def send(self, topic: str, *values: Any, to: str = _BROADCAST) -> None:
        self._outgoing.setdefault(to, []).append((topic, *values))
        self._sender = self._sender or asyncio.create_task(self._send_all())

    async def _send_all(self) -> None:
        """Send in batches and outside the runs' commits, because commits that notify all wait for one lock."""
        try:
            while self._outgoing:
                batches, self._outgoing = self._outgoing, {}
                channels: list[str] = []
                chunks: list[str] = []
                # A run's last tokens must arrive before the message that it has ended.
                for channel in sorted(batches, key=lambda each: each == _BROADCAST):
                    text = base64.b64encode(pack(batches[channel])).decode() + "."
                    for start in range(0, len(text), _CHUNK_BYTES):
                        channels.append(channel)
                        # The chunks are numbered, because PostgreSQL delivers equal notifications only once.
                        chunks.append(f"{len(chunks)} {text[start : start + _CHUNK_BYTES]}")
                with suppress(HeadraceError):
                    await self._database.fetch(
                        "SELECT pg_notify(channel, piece) FROM unnest(?::varchar[], ?::varchar[]) t(channel, piece)",
                        (channels, chunks),
                    )
        finally:
            self._sender = None

    def _on_notification(self, _connection: object, _pid: int, _channel: str, chunk: object) -> None:
        """Join the chunks of a batch. The notifications of one transaction arrive together and in order."""
        self._chunks.append(str(chunk).partition(" ")[2])
        if self._chunks[-1].endswith("."):
            text, self._chunks = "".join(self._chunks), []
            for topic, *values in unpack(base64.b64decode(text[:-1])):
                super().send(topic, *values)

    async def _connect(self) -> None:
        self._connection = connection = await self._database.connect()
        self._chunks, self._has_dropped = [], asyncio.Event()
        connection.add_termination_listener(lambda _: self._has_dropped.set())
        with translating_errors():
            await self.ids.take_number(connection)
            for channel in (_BROADCAST, self.address):
                await connection.add_listener(channel, self._on_notification)

    async def _stay_connected(self) -> None:
        while True:
            await wait_event(self._has_dropped, _PING_SECONDS)
            try:
                with translating_errors():
                    await self._connection.execute(_TERMINATE_FROZEN_SESSIONS, timeout=_PING_SECONDS)
            except HeadraceError:
                log.warning("The connection to PostgreSQL is lost. Work waits until it is back.")
                self._changed_at = time.monotonic()
                self._database.drop_connections()
                await self._reconnect()
                self._changed_at = time.monotonic()
                log.warning("PostgreSQL is back.")

    async def _reconnect(self) -> None:
        while True:
            self._connection.terminate()
            with suppress(HeadraceError):
                return await self._connect()
            await asyncio.sleep(0.25)
