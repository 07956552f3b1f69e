"""One worker's time on one lane: take the lease, move all that can move, and leave."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial

from headrace.cluster import orders
from headrace.cluster.front import Front
from headrace.cluster.lane_engine import ConversationEngine, LaneEngine
from headrace.cluster.lanes import Lease
from headrace.cluster.patience import rung
from headrace.cluster.placement import OWNER, owned_flows

_POLL_SECONDS = 2
_SETTLING_SECONDS = 0.003
"""The first pause while a commit or an order finishes. Later ones are longer."""
_HELD_UP_SECONDS = 5
_UNREADABLE_SECONDS = 60
_LAST_COMMIT_SECONDS = 2


class Shift:
    def __init__(
        self, front: Front, lane: str, catch_up: Callable[[], Awaitable[None]], is_crowded: Callable[[], bool]
    ) -> None:
        self._front, self._links = front, front.links
        self._is_crowded = is_crowded
        self._is_owner = lane == OWNER
        self._lease = Lease(front.links.database, lane, front.ids.next())
        self._catch_up = partial(self._lease.patiently, catch_up)
        self._engine = (LaneEngine if self._is_owner else ConversationEngine)(
            front, self._lease, partial(self.end, 0)
        )
        self._bell = asyncio.Event()
        self._looked_at = 0.0
        self._seen: int | None = None
        self._version = 0
        self._grace: float | None = None
        """Set once it has to end with work left over."""

    async def work(self) -> float | None:
        """Returns in how many seconds the lane needs a worker again, if ever."""
        lease, engine, topic = self._lease, self._engine, f"lane {self._lease.lane}"
        with self._links.bus.listen(topic, self.look_now):
            if after_crash := await lease.take():
                self._links.bus.send(topic)  # The last worker may be alive, and should let go of its brokers.
            await engine.open()
            try:
                await self._move_runs(after_crash)
            finally:
                lease.gives_up_at = min(lease.gives_up_at, time.monotonic() + _LAST_COMMIT_SECONDS)
                await engine.close(self._grace or 0)
        engine.journal.require_working()
        return await lease.leave(self._seen, 0 if self._grace is not None else await self._next_due())

    def look_now(self) -> None:
        self._looked_at = 0
        self._bell.set()

    def end(self, grace: float) -> None:
        """Give runs that are at work `grace` seconds, and hand the lane back."""
        self._grace = grace
        self._lease.gives_up_at = time.monotonic() + grace + _LAST_COMMIT_SECONDS
        self._bell.set()

    async def _move_runs(self, after_crash: bool) -> None:
        engine, pause = self._engine, _SETTLING_SECONDS
        if self._is_owner:
            await self._catch_up()
        else:
            engine.observers.append(lambda *_: self._bell.set())
        while self._grace is None:
            if time.monotonic() - self._looked_at >= _POLL_SECONDS:
                await self._look(after_crash)
                after_crash = False
            if engine.dispatcher.is_moving or (self._is_owner and owned_flows(self._front.graph)):
                self._make_room()
                await rung(self._bell, _POLL_SECONDS)
                pause = _SETTLING_SECONDS
            elif engine.is_quiet and self._looked_at:
                return
            else:
                await rung(self._bell, pause)
                pause = min(pause * 1.2, _POLL_SECONDS)

    async def _look(self, after_crash: bool) -> None:
        engine, given, arrivals = self._engine, [], []
        self._looked_at = time.monotonic()
        await self._lease.confirm()
        if self._lease.calls != self._seen or engine.store.is_held_up:
            self._seen = self._lease.calls
            given = await orders.collect(self._lease)  # First, so that the runs which they name arrive too.
            arrivals = list(await engine.store.unfinished())
            if (self._is_owner and given) or engine.store.newest_version > self._front.graph.version:
                await self._catch_up()
        await self._follow_deploy()
        if arrivals:
            await engine.dispatcher.take_up(arrivals, after_crash=after_crash)
        if not engine.is_serving and self._grace is None:
            await engine.serve(after_crash=False)
        for order in given:
            engine.background(orders.carry_out(self._links, engine, *order))
        await self._lease.report(engine.dispatcher.admission.full_flows)

    async def _follow_deploy(self) -> None:
        engine, front = self._engine, self._front
        if (version := front.graph.version) and (version, front.toolbox) != (self._version, engine.toolbox):
            graph = await self._lease.patiently(lambda: engine.versions.graph(version))
            self._version = version
            engine.go_live(graph, front.toolbox)

    def _make_room(self) -> None:
        """A dead worker's lane may hold the lock that this one waits for, and need this one's slot to go on."""
        has_waited_long = self._engine.locks.longest_wait > self._links.settings.failover
        if has_waited_long and self._is_crowded() and not (self._is_owner or self._engine.is_acting):
            self.end(0)

    async def _next_due(self) -> float | None:
        store = self._engine.store
        unreadable = store.queued & self._engine.dispatcher.unreadable
        waits: list[float] = [_HELD_UP_SECONDS] if store.is_held_up else []
        if unreadable:
            waits.append(_UNREADABLE_SECONDS)
        if others := list(store.queued - unreadable):
            sql = "SELECT MIN(wake_at) FROM runs WHERE id = ANY(?)"
            [(due,)] = await self._lease.patiently(lambda: store.database.fetch(sql, (others,)))
            if due is not None:
                waits.append(max(due - self._front.clock.now(), 0.1))
        return min(waits, default=None)
