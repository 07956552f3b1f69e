"""Group commit. Each commit is a consistent snapshot, taken between steps, of all changes since the last."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Callable
from itertools import chain
from typing import Any, Protocol

from headrace.common.errors import HeadraceError
from headrace.store.rows import Deletion, Store
from headrace.store.tables import TABLES, Row

log = logging.getLogger("headrace")
_MAX_ROUNDS = 4


class Durable(Protocol):
    def checkpoint(self, journal: "Journal") -> object:
        """Put the rows that describe this object's current state into the journal."""


class Journal:
    """After one commit fails, memory is ahead of the disk, so this journal never commits again."""

    def __init__(self, store: Store, on_failure: Callable[[], None]) -> None:
        self._store = store
        self._on_failure = on_failure
        self.failure: str | None = None
        self._changed: dict[Durable, None] = {}
        self._rows: defaultdict[type[Row], dict[Row, Row]] = defaultdict(dict)
        """By table and key."""
        self._deletions: list[Deletion] = []
        self._callbacks: list[Callable[[], object]] = []
        self._waiters: list[asyncio.Future[None]] = []
        self._writer: asyncio.Task[None] | None = None

    def touch(self, changed: Durable) -> None:
        self._changed[changed] = None
        if self._writer is None:
            self._start_writing()

    def forget(self, changed: Durable) -> None:
        """Remove it from the changed set, because the caller writes its rows."""
        del self._changed[changed]

    @property
    def is_writing(self) -> bool:
        return self._writer is not None

    def is_behind(self, on: Durable) -> bool:
        return on in self._changed

    def put(self, row: Row) -> None:
        table = type(row)
        self._rows[table][row[: TABLES[table].key_length]] = row
        if self._writer is None:
            self._start_writing()

    def delete(self, table: type[Row], *key: Any) -> None:
        """Remove the rows whose key starts with these values."""
        self._rows[table].pop(key, None)
        self._deletions.append((table, key))
        self._start_writing()

    def after_commit(self, callback: Callable[[], object]) -> None:
        """Call back once all changes so far are on disk, and never if that fails."""
        self._callbacks.append(callback)
        if self._writer is None:
            self._start_writing()

    async def commit(self) -> None:
        """Wait until all changes so far are on disk."""
        self.require_working()
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._start_writing()
        await waiter

    def require_working(self) -> None:
        if self.failure:
            raise HeadraceError("unavailable", self.failure, transient=True)

    def _start_writing(self) -> None:
        if self._writer is None:
            self._writer = asyncio.create_task(self._write())

    async def _write(self) -> None:
        while self._changed or self._rows or self._deletions or self._callbacks or self._waiters:
            await self._let_arrivals_join()
            waiters, self._waiters = self._waiters, []
            try:
                callbacks = await self._commit_snapshot()
            except Exception as error:
                self._fail(error, waiters + self._waiters)
                return
            for callback in callbacks:
                try:
                    callback()
                except Exception:
                    log.exception("A step that follows a commit failed.")
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
        self._writer = None

    async def _let_arrivals_join(self) -> None:
        """Let requests that have already arrived join this commit. It does not wait for later ones."""
        for _ in range(_MAX_ROUNDS):
            before = len(self._changed) + len(self._callbacks)
            # One pass of the event loop reads the requests, and a second runs them.
            await asyncio.sleep(0)
            await asyncio.sleep(0)
            if len(self._changed) + len(self._callbacks) == before:
                return

    async def _commit_snapshot(self) -> list[Callable[[], object]]:
        changed, self._changed = self._changed, {}
        for each in changed:
            each.checkpoint(self)
        rows, deletions, callbacks = self._rows, self._deletions, self._callbacks
        self._rows, self._deletions, self._callbacks = defaultdict(dict), [], []
        if rows or deletions:
            await self._store.commit(list(chain.from_iterable(map(dict.values, rows.values()))), deletions)
        return callbacks

    def _fail(self, error: Exception, waiters: list[asyncio.Future[None]]) -> None:
        self.failure = f"Nothing can be stored just now: {error}"
        log.error("%s", self.failure, exc_info=not isinstance(error, HeadraceError))
        self._on_failure()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_exception(HeadraceError("unavailable", self.failure, transient=True))
