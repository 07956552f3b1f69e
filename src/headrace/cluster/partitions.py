"""Partitions in the database: signalling that one has work (a transactional outbox), and leasing one.

Every transaction that adds work to a partition, or commits for it, locks its row first. So runs are queued in
commit order, no work is added unseen while a worker releases the lease, and a commit either precedes a new
lease or fails.
"""

import math
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple, TypeVar

from headrace.cluster.waiting import retry_until
from headrace.common.errors import HeadraceError
from headrace.common.values import pack, unpack
from headrace.store.postgres import Postgres, Transaction

T = TypeVar("T")
_SOON = "now() + interval '3 seconds'"
"""The deadline for the sender to signal Temporal. After it, any process does so."""
_LATER = "now() + interval '60 seconds'"
"""A partition with work is signalled again this often, so that no run is lost if Temporal loses its data."""
_FRESH_SECONDS = 1
_RENEW_SECONDS = 20
ADVISORY_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))"
"""Serialises transactions that name the same text, so that they commit in the order of their `place` numbers."""


class Signal(NamedTuple):
    partition: str
    is_first: bool
    """True for the first signal since the lease was released.

    Only that one goes to Temporal, which limits the signals of a workflow.
    """
    full_flows: Sequence[str] = ()
    """The flows that have reached their limit of runs in the worker's memory."""
    group: str | None = None
    """Temporal shares the workers fairly among the partitions of different groups."""


async def signal(transaction: Transaction, partition: str) -> Signal:
    [(partition, is_first, full_flows)] = await transaction.fetch(
        f"""INSERT INTO lanes VALUES (?, NULL, 1, {_SOON}) ON CONFLICT (id) DO UPDATE SET calls = lanes.calls + 1,
        remind_at = CASE WHEN lanes.calls = 0 THEN excluded.remind_at ELSE lanes.remind_at END
        RETURNING id, calls = 1, full_flows""",
        (partition,),
    )
    return Signal(partition, is_first, unpack(full_flows) if full_flows else ())


async def signal_all(database: Postgres) -> None:
    """Make every partition that has work due for a signal, whatever Temporal remembers of it."""
    await database.fetch("UPDATE lanes SET remind_at = now()")


async def partitions_in_use(transaction: Transaction, session: str) -> list[tuple[str, int | None]]:
    """Where a session's unfinished runs and commands are, oldest first. Locks the session until the commit."""
    await transaction.fetch(ADVISORY_LOCK, (session,))
    rows = await transaction.fetch(
        """SELECT lane, run, place FROM queue WHERE session = ?
        UNION ALL SELECT lane, NULL, 0 FROM orders WHERE session = ? ORDER BY place""",
        (session, session),
    )
    return [(partition, run) for partition, run, _ in rows]


async def overdue(database: Postgres, limit: int) -> list[str]:
    """Partitions whose signals may not have reached Temporal. Each is given to one process at a time."""
    rows = await database.fetch(
        f"""UPDATE lanes SET remind_at = {_SOON} WHERE id = ANY(ARRAY(
            SELECT id FROM lanes WHERE remind_at < now() ORDER BY remind_at LIMIT ? FOR UPDATE SKIP LOCKED
        )) RETURNING id""",
        (limit,),
    )
    return [partition for (partition,) in rows]


async def mark_signalled(database: Postgres, partition: str) -> None:
    await database.fetch(
        f"UPDATE lanes SET remind_at = GREATEST(remind_at, {_LATER}) WHERE id = ?", (partition,)
    )


class Lease:
    """The right to advance one partition's runs, until another worker takes it."""

    def __init__(self, database: Postgres, partition: str, number: int) -> None:
        self._database = database
        self.partition = partition
        self._number = number
        self.gives_up_at = math.inf
        """Until this time the lease waits out a database outage, so that nothing in memory is lost."""
        self.signal_count = 0
        """How many signals the partition has received, as last read."""
        self._full_flows: list[str] = []
        self._confirmed_at = 0.0
        self._renewed_at = time.monotonic()

    async def take(self) -> bool:
        """Take the lease, and return whether the previous worker ended without releasing it.

        It does not wait out an outage, because another worker may be able to reach the database.
        """
        async with self._database.transaction() as transaction:
            [(was_held,)] = await transaction.fetch(
                """INSERT INTO lanes VALUES (?, NULL, 1, NULL) ON CONFLICT (id) DO UPDATE SET calls = lanes.calls + 1
                RETURNING lease IS NOT NULL""",
                (self.partition,),
            )
            await transaction.fetch(
                f"UPDATE lanes SET lease = ?, full_flows = NULL, remind_at = {_LATER} WHERE id = ?",
                (self._number, self.partition),
            )
            if was_held:
                await transaction.fetch("DELETE FROM holds WHERE lane = ?", (self.partition,))
        return bool(was_held)

    async def fenced(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        """Run `work` in a transaction that fails unless the lease is still held. `work` may be retried."""

        async def attempt() -> T:
            began = time.monotonic()
            async with self._database.transaction() as transaction:
                await self._require(transaction.fetch, "FOR UPDATE")
                result = await work(transaction)
            self._confirmed_at = began
            return result

        return await self.retrying(attempt)

    async def confirm(self) -> None:
        began = time.monotonic()
        await self.retrying(lambda: self._require(self._database.fetch, ""))
        self._confirmed_at = began

    async def report(self, full_flows: list[str]) -> None:
        """Store which flows are full.

        Also postpone reminders, which would fill a long-lived workflow's history.
        """
        if full_flows != self._full_flows or time.monotonic() - self._renewed_at > _RENEW_SECONDS:
            self._full_flows, self._renewed_at = full_flows, time.monotonic()
            sql = f"UPDATE lanes SET full_flows = ?, remind_at = {_LATER} WHERE id = ?"
            await self.fenced(lambda transaction: transaction.fetch(sql, (pack(full_flows), self.partition)))

    async def require_fresh(self) -> None:
        """Confirm the lease before an effect, because the process may have been frozen since its last commit."""
        if time.monotonic() - self._confirmed_at > _FRESH_SECONDS:
            await self.confirm()

    async def release(self, seen: int | None, due: float | None) -> float | None:
        """Release the lease after `seen` signals. Returns in how many seconds a worker is needed again, if ever."""

        async def release(transaction: Transaction) -> float | None:
            wait = due if self.signal_count == seen else 0.0
            await transaction.fetch(
                "WITH _ AS (DELETE FROM orders WHERE lane = ? AND is_taken) DELETE FROM holds WHERE lane = ?",
                (self.partition, self.partition),
            )
            if wait is None:
                await transaction.fetch("DELETE FROM lanes WHERE id = ?", (self.partition,))
            else:
                await transaction.fetch(
                    f"""UPDATE lanes SET lease = NULL, calls = 0, full_flows = NULL,
                    remind_at = {_LATER} + make_interval(secs => ?) WHERE id = ?""",
                    (wait, self.partition),
                )
            return wait

        return await self.fenced(release)

    async def retrying(self, attempt: Callable[[], Awaitable[T]]) -> T:
        return await retry_until(attempt, lambda: self.gives_up_at)

    async def _require(self, fetch: Callable[..., Awaitable[list[tuple[int, ...]]]], lock: str) -> None:
        rows = await fetch(
            f"SELECT calls FROM lanes WHERE id = ? AND lease = ? {lock}", (self.partition, self._number)
        )
        if not rows:
            raise HeadraceError("unavailable", "Another worker has taken over these runs.")
        self.signal_count = max(self.signal_count, rows[0][0])
