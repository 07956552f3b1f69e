"""The ordinary engine, fitted to one lane: what lanes share goes through the database or the worker's own engine."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any, NoReturn

from headrace.cluster.front import Front
from headrace.cluster.holds import Holds
from headrace.cluster.lane_store import LaneStore
from headrace.cluster.lanes import Lease
from headrace.cluster.long_names import restored
from headrace.cluster.spending import SharedLedger
from headrace.engine import budget
from headrace.engine.callers import is_answered
from headrace.engine.core import Engine, ServiceT
from headrace.engine.dispatch import Dispatcher
from headrace.engine.effects import EffectCall, Handler, Stage
from headrace.engine.journal import Journal
from headrace.engine.log import Result
from headrace.engine.run import Run
from headrace.engine.state import SharedState
from headrace.engine.store import StateRow, Unfinished
from headrace.engine.versions import Versions
from headrace.errors import HeadraceError


class _NoState(SharedState):
    """What the lanes of conversations have, whose flows were seen to need none."""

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


class LaneDispatcher(Dispatcher):
    _engine: "LaneEngine"

    def __init__(self, engine: "LaneEngine", lease: Lease) -> None:
        super().__init__(engine)
        self._lease = lease
        self.unreadable: set[int] = set()
        """Runs that this worker could not take up, perhaps for want of a package that another has."""

    async def take_up(self, arrivals: list[Unfinished], *, after_crash: bool) -> None:
        self.line_up(arrivals)
        await self.recover(after_crash=after_crash)

    @property
    def is_moving(self) -> bool:
        return any(run.is_launched for run in self.live.values())

    async def _restart(self, runs: list[Run]) -> None:
        """Suspects go one at a time in the whole process, and not only in this lane."""
        has_suspects = any(run.was_cut_off and run.recoveries for run in runs)
        async with self._engine.front.locks("suspects") if has_suspects else nullcontext():
            await super()._restart(runs)

    async def _fetch_or_report(self, run_id: int) -> Run | None:
        if not (run := await super()._fetch_or_report(run_id)):
            self.unreadable.add(run_id)
        return run

    async def _fetch(self, run_id: int) -> Run:
        engine = self._engine
        run = await self._lease.patiently(partial(super()._fetch, run_id))
        if not run.has_ended and run_id not in self.queues:
            self._drop(run)
            raise HeadraceError("conflict", "The run waits for an earlier turn. Deal with that one first.")
        if address := engine.store.listeners.get(run_id):
            run.listener = partial(engine.front.links.bus.send, f"events {run_id}", to=address)
        return run


class LaneEngine(Engine):
    """The owner's. It has its own copy of the flows, because nodes remember the engine that started them."""

    store: LaneStore
    dispatcher: LaneDispatcher
    locks: Holds
    ledger: SharedLedger

    def __init__(self, front: Front, lease: Lease, on_loss: Callable[[], object]) -> None:
        links = front.links
        ledger = SharedLedger(links.database, lease, front.clock)
        store = LaneStore(links.database, lease, links.placement, ledger)
        parts = (front.settings, front.secrets, front.toolbox, lambda _: front.graph, front.ask_for_route)
        super().__init__(front.root, store, *parts, front.clock)
        self.front, self._lease, self._on_loss = front, lease, on_loss
        self.ids, self.ledger = front.ids, ledger
        self.digest_key, self.restored_at = front.digest_key, front.restored_at
        self.middleware = front.middleware | {Stage.LEASE: self._under_lease}
        self.versions = Versions(front.store, front.versions.build)
        self.dispatcher = LaneDispatcher(self, lease)
        self.journal = Journal(store, self._on_failed_commit)
        self.locks = Holds(lease, links.bus, links.placement, self.background)
        self.observers.append(self._pass_on)

    async def open(self) -> None:
        self.state = SharedState(self.journal, map(restored, await self.store.find(StateRow)))

    @property
    def is_quiet(self) -> bool:
        return not (self.dispatcher.is_busy or self._tasks or self.journal.is_writing)

    @property
    def is_acting(self) -> bool:
        """Whether an action is under way or announced, which closing the engine would make uncertain."""
        return bool(self._tasks) or self.journal.is_writing

    async def _under_lease(self, call_next: Handler, call: EffectCall) -> Any:
        if call.effect.kind == "model" and call.tries == 1:
            await self.ledger.draw(budget.accounts_of(call.step))
        await self._lease.require_fresh()
        return await call_next(call)

    def _pass_on(self, run: Run, result: Result) -> None:
        if is_answered(result):
            self.front.links.bus.send("run", run.id)
        for observer in self.front.observers:
            observer(run, result)

    def _on_failed_commit(self) -> None:
        """A commit outwaits the database, so the lease is lost, or the lane has to start again from what is stored."""
        self._switch_triggers(on=False)
        self.dispatcher.abandon()
        self.callers.turn_away(HeadraceError("unavailable", self.journal.failure or "", transient=True))
        self._on_loss()


class ConversationEngine(LaneEngine):
    """It lives for a turn or so, and so borrows the worker's compiled flows and connections."""

    async def open(self) -> None:
        self.state, self.versions, self.is_serving = _NO_STATE, self.front.versions, True
        self.dispatcher.short_wait = 5

    def service(self, make: Callable[[Engine], ServiceT]) -> ServiceT:
        return self.front.service(make)

    def _switch_triggers(self, *, on: bool) -> None:
        """Timers and subscriptions are the owner's."""
