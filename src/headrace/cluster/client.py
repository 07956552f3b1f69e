"""The backend of a process in a cluster.

It stores runs and commands for the workers, and runs no step itself.
"""

import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable
from contextlib import ExitStack, aclosing, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from headrace.cluster import commands, partitions
from headrace.cluster.connections import ClusterConnections
from headrace.cluster.partition_store import ENQUEUE
from headrace.cluster.placement import SINGLETON, singleton_waits
from headrace.cluster.waiting import retry_until
from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine import idempotency
from headrace.engine.admission import overloaded
from headrace.engine.backend import Backend, Environment
from headrace.engine.idempotency import Key
from headrace.engine.journal import Journal
from headrace.engine.log import Result, StoredRun
from headrace.engine.result_waiters import Predicate
from headrace.engine.run import Run
from headrace.engine.trigger import AnyTrigger
from headrace.store.postgres import Transaction
from headrace.store.rows import Deletion, StateRow
from headrace.store.sql import SqlStore, writes
from headrace.store.tables import Row

T = TypeVar("T")
_OUTAGE_SECONDS = 30
"""How long a caller whose run is stored waits for a database that is unreachable."""
_NOTIFICATION_SECONDS = 1
"""If a change is older than this and its notification has not arrived, the notification was lost."""
_WAITS_AT = """
    SELECT 1 FROM conversations
    WHERE customer = ? AND flow = ? AND kind = ? AND id = ? AND waiting = ANY(?::varchar[])
"""


class ClientStore(SqlStore):
    """Commits drafts and versions, and notifies the other processes so that they read them again."""

    def __init__(self, connections: ClusterConnections) -> None:
        super().__init__(connections.database)
        self._bus = connections.bus
        self.commits = 0

    async def commit(self, rows: Iterable[Row], deletions: Iterable[Deletion] = ()) -> None:
        rows, deletions = list(rows), list(deletions)
        await super().commit(rows, deletions)
        self.commits += 1
        changed = {row.scope for row in rows if isinstance(row, StateRow)}
        for scope in changed | {key[0] for table, key in deletions if table is StateRow}:
            self._bus.send("state", scope)


class _Rows(list[Row]):
    """A fake journal that collects the rows of one run's first checkpoint."""

    put = list.append

    def after_commit(self, callback: object) -> None: ...


class _Accepted(NamedTuple):
    stored: Result


_latest_accepted: ContextVar[_Accepted | None] = ContextVar("latest_accepted", default=None)
"""The run that this caller has just started."""


class ClusterClient(Backend):
    store: ClientStore

    def __init__(self, environment: Environment, connections: ClusterConnections) -> None:
        super().__init__(environment, ClientStore(connections))
        self.connections = connections
        self.ids, self.topics = connections.bus.ids, connections.bus
        self._last_seen: dict[int, float] = {}
        self._reading: dict[int, bool] = {}
        """The runs that are being read for their callers, each with whether it has changed again since."""

    @property
    def is_serving(self) -> bool:
        return self._should_serve and self.connections.bus.is_up

    async def execute(self, command: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        return cast(T, await commands.send(self.connections, self, command.__name__, arguments))

    async def start_once(self, key: Key, trigger: AnyTrigger, input: Any, **options: Any) -> int:
        subscriptions: ExitStack | None = options.pop("subscriptions", None)
        run, rows, bus = self.create_run(trigger, input, **options), _Rows(), self.connections.bus
        run.place = run.id
        run.checkpoint(cast(Journal, rows))
        run.release()
        if subscriptions and run.listener:
            subscriptions.enter_context(bus.listen(f"events {run.id}", run.listener))
        partition = self.connections.placement.of_run(run)
        digest = idempotency.digest_of(key, trigger, input, options.get("customer")) if key else None
        signal, first = None, run.id
        try:
            # The local lock keeps overlapping requests in order, and lets them wait without holding a connection.
            async with self.locks("admit", partition), self.connections.database.transaction() as transaction:
                if not digest or (first := await _claim(transaction, digest, run.id)) == run.id:
                    await transaction.run(writes(rows))
                    signal = await self._enqueue(transaction, run, partition)
        except HeadraceError:
            if not (signal and await self._was_stored_after_all(run.id, signal.partition)):
                raise
        if first != run.id:
            await idempotency.require_same_request(self, key, first, trigger, input, options)
            return first
        assert signal
        self.background(self.connections.deliver(signal))
        assert run.checkpointed
        _latest_accepted.set(_Accepted(run.checkpointed))
        return run.id

    async def stream(
        self, key: Key, trigger: AnyTrigger, input: Any, wanted: Predicate, **options: Any
    ) -> AsyncGenerator[dict[str, Any], None]:
        with ExitStack() as subscriptions:
            events = super().stream(key, trigger, input, wanted, subscriptions=subscriptions, **options)
            async with aclosing(events):
                async for event in events:
                    yield event

    async def stored_result(self, run_id: int) -> Result:
        return await _retry_during_outage(partial(super().stored_result, run_id))

    def on_run_changed(self, run_id: int) -> None:
        """A worker has stored something that the run's callers may be waiting for."""
        if run_id in self._reading:
            self._reading[run_id] = True
        elif run_id in self.waiters.awaited:
            self._reading[run_id] = True
            self.background(self._notify_waiters(run_id))

    async def poll_awaited_runs(self) -> None:
        awaited, seen = list(self.waiters.awaited), self._last_seen
        sql = "SELECT id, updated FROM runs WHERE id = ANY(?) AND updated < ?"
        rows = awaited and await self.connections.database.fetch(
            sql, (awaited, self.clock.now() - _NOTIFICATION_SECONDS)
        )
        self._last_seen = dict(cast(list[tuple[int, float]], rows))
        for run_id, updated in self._last_seen.items():
            if seen.get(run_id) != updated:
                self.on_run_changed(run_id)

    async def reload_state(self, scope: str) -> None:
        """Load what other processes have stored.

        It retries until this process has no newer write of its own.
        """
        while True:
            await self.journal.commit()
            commits = self.store.commits
            rows = await self.store.find(StateRow, scope)
            if commits == self.store.commits and not self.journal.is_writing:
                return self.state.adopt(scope, rows)

    async def _current_result(self, run_id: int) -> Result:
        return await self.stored_result(run_id)

    def _accepted(self, run_id: int) -> _Accepted | None:
        accepted = _latest_accepted.get()
        return accepted if accepted and accepted.stored.number == run_id else None

    async def _notify_waiters(self, run_id: int) -> None:
        try:
            with suppress(HeadraceError):
                while self._reading[run_id]:
                    self._reading[run_id] = False
                    self.waiters.notify((await StoredRun.load(self.store, run_id)).result)
                return
            self._last_seen.pop(run_id, None)
        finally:
            del self._reading[run_id]

    async def _enqueue(self, transaction: Transaction, run: Run, partition: str) -> partitions.Signal:
        session = self.connections.placement.conversation_name(run.session.key)
        if run.has_named_session:
            ahead = await partitions.partitions_in_use(transaction, session)
            if len(ahead) >= limits.SESSION_QUEUE:
                raise overloaded("session")
            if partition != SINGLETON:
                waits = singleton_waits(run.graph)
                if waits and await transaction.fetch(_WAITS_AT, (*run.session.key, waits)):
                    partition = SINGLETON
                elif ahead:
                    partition = ahead[-1][0]
        signal = await partitions.signal(transaction, partition)
        if (flow := run.session.key.flow) in signal.full_flows:
            raise overloaded("flow")
        await transaction.fetch(
            ENQUEUE, (run.id, partition, session, run.listener and self.connections.bus.address)
        )
        return signal._replace(group=self.connections.placement.name(flow))

    async def _was_stored_after_all(self, run_id: int, partition: str) -> bool:
        """Find out whether a commit whose acknowledgement was lost did succeed.

        If it did, reporting a failure would make the caller start a second run.
        """

        async def look() -> bool:
            async with self.connections.database.transaction() as transaction:
                # Locking the partition's row waits for that commit, if it is still in progress.
                await partitions.signal(transaction, partition)
                return bool(await transaction.fetch("SELECT 1 FROM runs WHERE id = ?", (run_id,)))

        try:
            return await _retry_during_outage(look)
        except HeadraceError as error:
            message = (
                "The database went away while the run was being stored, so it may take place all the same."
            )
            raise HeadraceError("unavailable", message, transient=True) from error


async def _retry_during_outage(attempt: Callable[[], Awaitable[T]]) -> T:
    until = time.monotonic() + _OUTAGE_SECONDS
    return await retry_until(attempt, lambda: until)


async def _claim(transaction: Transaction, name: str, run_id: int) -> int:
    sql = "INSERT INTO claims VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET run = claims.run RETURNING run"
    [(first,)] = await transaction.fetch(sql, (name, run_id))
    return int(first)
