"""Runs one partition on one worker: takes the lease, advances every run that it can, and releases the lease."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.cluster import commands
from headrace.cluster.client import ClusterClient
from headrace.cluster.partition_engine import ConversationEngine, PartitionEngine
from headrace.cluster.partitions import Lease
from headrace.cluster.placement import SINGLETON, needs_singleton
from headrace.cluster.waiting import wait_event

_POLL_SECONDS = 2
_SETTLING_SECONDS = 0.003
"""The first pause while a commit or a command finishes. Later pauses are longer."""
_BLOCKED_SECONDS = 5
_UNREADABLE_SECONDS = 60
_LAST_COMMIT_SECONDS = 2


class PartitionRunner:
    def __init__(
        self,
        client: ClusterClient,
        partition: str,
        catch_up: Callable[[], Awaitable[None]],
        is_worker_full: Callable[[], bool],
    ) -> None:
        self._client, self._connections = client, client.connections
        self._is_worker_full = is_worker_full
        self._is_singleton = partition == SINGLETON
        self._lease = Lease(client.connections.database, partition, client.ids.next())
        self._catch_up = partial(self._lease.retrying, catch_up)
        self._engine = (PartitionEngine if self._is_singleton else ConversationEngine)(
            client, self._lease, partial(self.end, 0)
        )
        self._wake_up = asyncio.Event()
        self._polled_at = 0.0
        self._signals_seen: int | None = None
        self._version = 0
        self._grace: float | None = None
        """The seconds that runs get to finish. It is set when the runner must end with work left."""

    async def work(self) -> float | None:
        """Returns in how many seconds the partition needs a worker again, if ever."""
        lease, engine, topic = self._lease, self._engine, f"lane {self._lease.partition}"
        with self._connections.bus.listen(topic, self.poll_now):
            if after_crash := await lease.take():
                # The previous worker may still be alive, and should disconnect from its brokers.
                self._connections.bus.send(topic)
            await engine.open()
            try:
                await self._advance_runs(after_crash)
            finally:
                lease.gives_up_at = min(lease.gives_up_at, time.monotonic() + _LAST_COMMIT_SECONDS)
                await engine.close(self._grace or 0)
        engine.journal.require_working()
        return await lease.release(
            self._signals_seen, 0 if self._grace is not None else await self._next_due()
        )

    def poll_now(self) -> None:
        self._polled_at = 0
        self._wake_up.set()

    def end(self, grace: float) -> None:
        """Give active runs `grace` seconds to finish, and then release the partition."""
        self._grace = grace
        self._lease.gives_up_at = time.monotonic() + grace + _LAST_COMMIT_SECONDS
        self._wake_up.set()

    async def _advance_runs(self, after_crash: bool) -> None:
        engine, pause = self._engine, _SETTLING_SECONDS
        if self._is_singleton:
            await self._catch_up()
        else:
            engine.observers.append(lambda *_: self._wake_up.set())
        while self._grace is None:
            if time.monotonic() - self._polled_at >= _POLL_SECONDS:
                await self._poll(after_crash)
                after_crash = False
            if engine.dispatcher.has_active_runs or (self._is_singleton and needs_singleton(self._client)):
                self._release_if_starved()
                await wait_event(self._wake_up, _POLL_SECONDS)
                pause = _SETTLING_SECONDS
            elif not engine.is_busy and self._polled_at:
                return
            else:
                await wait_event(self._wake_up, pause)
                pause = min(pause * 1.2, _POLL_SECONDS)

    async def _poll(self, after_crash: bool) -> None:
        engine, pending_commands, arrivals = self._engine, [], []
        self._polled_at = time.monotonic()
        await self._lease.confirm()
        if self._lease.signal_count != self._signals_seen or engine.store.is_blocked:
            self._signals_seen = self._lease.signal_count
            # Commands are read first, so that the runs which they name are loaded too.
            pending_commands = await commands.collect(self._lease)
            arrivals = list(await engine.store.unfinished())
            if (
                self._is_singleton and pending_commands
            ) or engine.store.newest_version > self._client.graph.version:
                await self._catch_up()
        await self._follow_deploy()
        if arrivals:
            await engine.dispatcher.adopt(arrivals, after_crash=after_crash)
        if not engine.is_serving and self._grace is None:
            await engine.serve(after_crash=False)
        for command in pending_commands:
            engine.background(commands.execute(self._connections, engine, *command))
        await self._lease.report(engine.dispatcher.admission.full_flows)

    async def _follow_deploy(self) -> None:
        engine, client = self._engine, self._client
        if (version := client.graph.version) and (version, client.toolbox) != (self._version, engine.toolbox):
            graph = await self._lease.retrying(lambda: engine.versions.graph(version))
            self._version = version
            engine.go_live(graph, client.toolbox)

    def _release_if_starved(self) -> None:
        """Release the partition if it has waited long for a lock and the worker is full.

        This prevents a deadlock: a dead worker's partition may hold that lock, and need this slot to
        continue.
        """
        has_waited_long = self._engine.locks.longest_wait > self._connections.settings.failover
        if has_waited_long and self._is_worker_full() and not (self._is_singleton or self._engine.is_acting):
            self.end(0)

    async def _next_due(self) -> float | None:
        store = self._engine.store
        unreadable = store.queued & self._engine.dispatcher.unreadable
        waits: list[float] = [_BLOCKED_SECONDS] if store.is_blocked else []
        if unreadable:
            waits.append(_UNREADABLE_SECONDS)
        if others := list(store.queued - unreadable):
            sql = "SELECT MIN(wake_at) FROM runs WHERE id = ANY(?)"
            [(due,)] = await self._lease.retrying(lambda: store.database.fetch(sql, (others,)))
            if due is not None:
                waits.append(max(due - self._client.clock.now(), 0.1))
        return min(waits, default=None)
