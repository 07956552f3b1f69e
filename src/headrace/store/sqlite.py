"""SQLite in write-ahead mode, with every commit synced to disk by one writer thread."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import apsw

from headrace.common.errors import HeadraceError
from headrace.store.database import Statement
from headrace.store.thread import JobThread

T = TypeVar("T")
_LOCK_WAIT_MS = 2000
_PURGE_TRIES = 5
_LOG_BYTES = 64 * 1024 * 1024


def create_file(path: Path) -> None:
    """Create the database if there is none.

    It appears atomically, so an empty file always means lost data.
    """
    if not path.exists():
        draft = path.with_suffix(".new")
        with closing(apsw.Connection(str(draft))) as connection:
            connection.pragma("journal_mode", "WAL")
        draft.replace(path)


def require_intact(path: Path) -> None:
    if not path.is_file():
        raise HeadraceError("not_found", f"There is no file {path}.")
    if path.stat().st_size <= 1:  # Opening it would remove its log.
        raise HeadraceError("bad_data", f"{path} is empty.")
    try:
        # A file with no write-ahead log is complete. Opening it as immutable avoids creating a log.
        mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
        flags = apsw.SQLITE_OPEN_READONLY | apsw.SQLITE_OPEN_URI
        with closing(apsw.Connection(f"{path.resolve().as_uri()}?{mode}", flags)) as connection:
            connection.execute("SELECT 1 FROM migrations, versions LIMIT 1").fetchall()
            [(verdict,)] = connection.execute("PRAGMA quick_check(1)").fetchall()
    except apsw.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise HeadraceError("bad_data", f"{path} is not a whole Headrace database: {verdict}.")


class Sqlite:
    def __init__(self, path: Path) -> None:
        self.types = {"id": "INTEGER PRIMARY KEY", "integer": "INTEGER", "real": "REAL", "blob": "BLOB"}
        self._path = path
        self._writer, self._scanner, self._reader = (
            self._translating_errors(self._connect) for _ in range(3)
        )
        self._writing, self._scanning = JobThread("headrace-commit"), JobThread("headrace-scan")

    async def fetch(
        self, sql: str, parameters: Sequence[Any] = (), *, slow: bool = False
    ) -> list[tuple[Any, ...]]:
        if slow:
            return await self._in(self._scanning, lambda: self._scanner.execute(sql, parameters).fetchall())
        # A look-up by key takes less time than handing it to a thread would.
        return self._translating_errors(lambda: self._reader.execute(sql, parameters).fetchall())

    async def transact(self, statements: Sequence[Statement]) -> None:
        def write() -> None:
            with self._writer:
                for sql, parameters in statements:
                    self._writer.execute(sql, parameters)

        # One statement is a transaction by itself, and each call that is avoided saves a wait for the GIL.
        await self._in(
            self._writing, write if len(statements) > 1 else lambda: self._writer.execute(*statements[0])
        )

    async def backup(self, target: Path) -> None:
        """Write a consistent copy, while commits go on."""
        await self._in(self._scanning, lambda: self._scanner.execute("VACUUM INTO ?", (str(target),)))

    async def compact(self) -> None:
        await self._in(self._writing, lambda: self._writer.execute("VACUUM"))
        await self.purge()

    async def purge(self) -> None:
        """Deleted content is overwritten in the database, but stays in the write-ahead log until that is emptied."""
        for _ in range(_PURGE_TRIES):
            # A long read keeps the log from being emptied, so wait for those of this process first.
            await self._in(self._scanning, lambda: None)
            [(is_busy, *_)] = await self._in(
                self._writing, lambda: self._writer.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
            )
            if not is_busy:
                return
        message = (
            f"Another program is reading {self._path.name}, so its log still holds old content. Try again."
        )
        raise HeadraceError("unavailable", message, transient=True)

    async def close(self) -> None:
        await self._in(self._scanning, self._scanner.close)
        self._reader.close()
        await self._in(self._writing, self._writer.close)
        self._scanning.stop()
        self._writing.stop()

    def _connect(self) -> apsw.Connection:
        connection = apsw.Connection(str(self._path), statementcachesize=500)
        connection.set_busy_timeout(_LOCK_WAIT_MS)
        connection.transaction_mode = "IMMEDIATE"
        pragmas = {
            "journal_mode": "WAL",
            "synchronous": "FULL",
            "fullfsync": 1,
            "secure_delete": 1,
            "journal_size_limit": _LOG_BYTES,
        }
        for name, value in pragmas.items():
            connection.pragma(name, value)
        return connection

    def _in(self, thread: JobThread, work: Callable[[], T]) -> Awaitable[T]:
        return thread.run(partial(self._translating_errors, work))

    def _translating_errors(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except apsw.Error as error:
            raise HeadraceError("unavailable", f"{self._path.name}: {error}.", transient=True) from error
