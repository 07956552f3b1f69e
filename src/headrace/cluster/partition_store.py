"""The store as one partition's engine sees it: only its own unfinished runs, and commits only under its lease."""

import asyncio
from collections.abc import Iterable, Sequence
from typing import Any

from headrace.cluster.budgets import SharedLedger
from headrace.cluster.partitions import Lease
from headrace.cluster.placement import Placement
from headrace.store.long_names import shortened, shortened_deletion
from headrace.store.postgres import Postgres, Transaction
from headrace.store.rows import Deletion, RunRow, Unfinished
from headrace.store.sql import UNFINISHED_COLUMNS, SqlStore, as_unfinished, writes
from headrace.store.tables import R, Row

ENQUEUE = "INSERT INTO queue (run, lane, session, listener) VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"
_ARRIVALS = f"""
    SELECT queue.place, listener, version, EXISTS (
        SELECT FROM queue other
        WHERE other.session = queue.session AND other.place < queue.place AND other.lane <> queue.lane
    ), {UNFINISHED_COLUMNS}
    FROM queue JOIN runs ON runs.id = queue.run WHERE lane = ? AND queue.place > ? ORDER BY queue.place
"""


class PartitionStore(SqlStore):
    def __init__(self, database: Postgres, lease: Lease, placement: Placement, ledger: SharedLedger) -> None:
        super().__init__(database)
        self._lease = lease
        self._placement = placement
        self._ledger = ledger
        self.queued: set[int] = set()
        """The unfinished runs that the engine has been given, or has started."""
        self.listeners: dict[int, str] = {}
        """The address of the server that streams each run, if one does."""
        self.newest_version = 0
        self.is_blocked = False
        """A deploy moved a flow to the singleton partition, and a session still has an earlier turn in the old one."""
        self._read_up_to = 0
        self._queue_lock = asyncio.Lock()
        """Keeps `queued` consistent with the queue table while either is read or changed."""

    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        await self._ledger.settle()
        async with self._queue_lock:
            rows = list(rows)
            runs = [row for row in rows if isinstance(row, RunRow)]
            begun = [run for run in runs if not run.has_ended and run.id not in self.queued]
            ended = self.queued & {run.id for run in runs if run.has_ended}
            statements = writes(map(shortened, rows), map(shortened_deletion, deletions))
            for run in sorted(begun):
                session = self._placement.conversation_name(run.session_key)
                statements.append((ENQUEUE, (run.id, self._lease.partition, session, None)))
            if ended:
                statements.append(("DELETE FROM queue WHERE run = ANY(?)", (list(ended),)))

            async def write(transaction: Transaction) -> None:
                await transaction.run(statements)

            await self._lease.fenced(write)
            self.queued.update(run.id for run in begun)
            self.queued -= ended
            for run_id in ended:
                self.listeners.pop(run_id, None)

    async def find(self, table: type[R], *key: Any, last: int | None = None) -> Sequence[R]:
        find = super().find
        return await self._lease.retrying(lambda: find(table, *key, last=last))

    async def unfinished(self) -> Sequence[Unfinished]:
        """The partition's unfinished runs that this method has not returned before."""
        async with self._queue_lock:
            rows = await self._lease.retrying(
                lambda: self.database.fetch(_ARRIVALS, (self._lease.partition, self._read_up_to))
            )
            arrivals, self.is_blocked = [], False
            for place, listener, version, is_blocked, *fields in rows:
                run = as_unfinished(fields)
                if run.id not in self.queued and is_blocked:
                    self.is_blocked = True
                elif run.id not in self.queued:
                    arrivals.append(run)
                    self.queued.add(run.id)
                    self.newest_version = max(self.newest_version, version)
                    if listener:
                        self.listeners[run.id] = listener
                if not self.is_blocked:
                    self._read_up_to = place
            return arrivals
