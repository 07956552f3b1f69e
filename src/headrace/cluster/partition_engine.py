"""The engine of one partition. What partitions share goes through the database or the worker's client."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn

from headrace.cluster.budgets import SharedLedger
from headrace.cluster.client import ClusterClient
from headrace.cluster.locks import DistributedLocks
from headrace.cluster.partition_store import PartitionStore
from headrace.cluster.partitions import Lease
from headrace.common.errors import HeadraceError
from headrace.engine import budget
from headrace.engine.backend import ServiceT
from headrace.engine.core import Engine
from headrace.engine.dispatcher import Dispatcher
from headrace.engine.effects import EffectCall, Handler, Stage
from headrace.engine.journal import Journal
from headrace.engine.log import Result
from headrace.engine.result_waiters import is_answered
from headrace.engine.run import Run
from headrace.engine.state import SharedState
from headrace.engine.versions import Versions
from headrace.store.long_names import restored
from headrace.store.rows import StateRow, Unfinished


class _NoState(SharedState):
    """The shared state of a conversation's partition. Its flows were found to need none, so writes fail."""

    def __init__(self) -> None:
        self._scopes, self._watchers = {}, {}

    def set(self, scope: str, name: str, value: Any) -> NoReturn:
        message = (
            'In a cluster, a script that keeps variables must name "context", "flow" or "global" plainly.'
        )
        raise HeadraceError("script_error", message)

    def scope(self, scope: str) -> Mapping[str, Any]:
        return {}


_NO_STATE = _NoState()


class PartitionDispatcher(Dispatcher):
    _engine: "PartitionEngine"

    def __init__(self, engine: "PartitionEngine", lease: Lease) -> None:
        super().__init__(engine)
        self._lease = lease
        self.unreadable: set[int] = set()
        """Runs that this worker could not load, perhaps because it lacks a package that another worker has."""

    async def adopt(self, arrivals: list[Unfinished], *, after_crash: bool) -> None:
        self.register_stored(arrivals)
        await self.recover(after_crash=after_crash)

    @property
    def has_active_runs(self) -> bool:
        return any(run.is_launched for run in self.live.values())

    async def _restart(self, runs: list[Run]) -> None:
        """Restart runs that may have caused a crash one at a time in the whole process, not per partition."""
        has_suspects = any(run.was_interrupted and run.recoveries for run in runs)
        async with self._engine.client.locks("suspects") if has_suspects else nullcontext():
            await super()._restart(runs)

    async def _fetch_or_report(self, run_id: int) -> Run | None:
        if not (run := await super()._fetch_or_report(run_id)):
            self.unreadable.add(run_id)
        return run

    async def _fetch(self, run_id: int) -> Run:
        engine = self._engine
        run = await self._lease.retrying(partial(super()._fetch, run_id))
        if not run.has_ended and run_id not in self.queues:
            self._drop(run)
            raise HeadraceError("conflict", "The run waits for an earlier turn. Deal with that one first.")
        if address := engine.store.listeners.get(run_id):
            run.listener = partial(engine.client.connections.bus.send, f"events {run_id}", to=address)
        return run


class PartitionEngine(Engine):
    """The engine of the singleton partition, and the base of the others.

    It has its own copy of the flows, because nodes remember the engine that started them.
    """

    store: PartitionStore
    dispatcher: PartitionDispatcher
    locks: DistributedLocks
    ledger: SharedLedger

    def __init__(self, client: ClusterClient, lease: Lease, on_loss: Callable[[], object]) -> None:
        connections = client.connections
        ledger = SharedLedger(connections.database, lease, client.clock)
        store = PartitionStore(connections.database, lease, connections.placement, ledger)
        super().__init__(client.environment, store, client.graph)
        self.toolbox = client.toolbox
        self.client, self._lease, self._on_loss = client, lease, on_loss
        self.ids, self.topics, self.ledger = client.ids, client.topics, ledger
        self.digest_key, self.restored_at = client.digest_key, client.restored_at
        self.middleware |= client.middleware | {Stage.LEASE: self._under_lease}
        self.versions = Versions(client.store, client.environment.compile)
        self.dispatcher = PartitionDispatcher(self, lease)
        self.journal = Journal(store, self._on_failed_commit)
        self.locks = DistributedLocks(lease, connections.bus, connections.placement, self.background)
        self.observers.append(self._notify_client)

    @property
    def intake(self) -> ClusterClient:
        return self.client

    async def open(self) -> None:
        self.state = SharedState(self.journal, map(restored, await self.store.find(StateRow)))

    async def _under_lease(self, call_next: Handler, call: EffectCall) -> Any:
        if call.effect.kind == "model" and call.tries == 1:
            await self.ledger.draw(budget.accounts_of(call.step))
        await self._lease.require_fresh()
        return await call_next(call)

    def _notify_client(self, run: Run, result: Result) -> None:
        if is_answered(result):
            self.client.connections.bus.send("run", run.id)
        for observer in self.client.observers:
            observer(run, result)

    def _restart(self) -> None:
        """Commits wait out a database outage, so a failed one ends the runner. Temporal starts the next."""
        self._on_loss()


class ConversationEngine(PartitionEngine):
    """The engine of a conversation's partition.

    It is short-lived, so it shares the worker's flows and services.
    """

    async def open(self) -> None:
        self.state, self.versions, self.is_serving = _NO_STATE, self.client.versions, True
        self.dispatcher.short_wait = 5

    def service(self, make: Callable[[Any], ServiceT]) -> ServiceT:
        return self.client.service(make)

    def _switch_triggers(self, *, on: bool) -> None:
        """Do nothing: timers and subscriptions run only in the singleton partition."""
