"""The engine: the backend that admits runs, takes their steps and lets triggers fire, all in this process."""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from headrace.common.errors import HeadraceError
from headrace.engine import attempts, budget, composite, idempotency, once, permissions, repeats
from headrace.engine.backend import Backend, Environment, Outbox
from headrace.engine.dispatcher import Dispatcher
from headrace.engine.effects import Stage
from headrace.engine.idempotency import Key
from headrace.engine.log import Result
from headrace.engine.result_waiters import Callback, Predicate
from headrace.engine.run import Run, interrupt
from headrace.engine.trigger import AnyTrigger
from headrace.flow.graph import Graph
from headrace.store.rows import IdempotencyKeyRow, Store
from headrace.tools.toolbox import Toolbox

log = logging.getLogger("headrace")
T = TypeVar("T")


class Engine(Backend):
    ledger: budget.Ledger
    is_serving: bool = False
    """Whether the triggers are on."""
    is_closing = False
    """Set when closing begins. From then on no call waits for a slot."""
    is_about_to_close = False
    """Set halfway through closing. From then on no call starts."""
    _outbox: Outbox | None = None

    def __init__(self, environment: Environment, store: Store, graph: Graph | None = None) -> None:
        super().__init__(environment, store, graph)
        self.middleware |= {
            Stage.PERMISSION: permissions.require_permission,
            Stage.REPEATS: repeats.prevent_repeats,
            Stage.COMPOSITE: composite.run_composite,
            Stage.ONCE: once.lock_once_key,
            Stage.JOURNAL: attempts.journalled,
        }
        self.dispatcher = Dispatcher(self)

    async def open(self) -> None:
        state = await self._read_state()
        await self.dispatcher.load()
        self._open_journal(state)  # Last, because runs are admitted again from here on.
        spent = self.state.scope(budget.SCOPE)
        self.ledger = budget.Ledger(self.clock, spent, partial(self.state.set, budget.SCOPE))

    async def serve(self, *, after_crash: bool = True) -> None:
        """Resume unfinished runs, and let triggers fire."""
        await super().serve()
        await self.dispatcher.recover(after_crash=after_crash)
        self.start_sending()
        self._switch_triggers(on=True)

    def start_sending(self) -> None:
        """Send what is in the outbox, from now on."""
        if self.settings.channels and self.reaches_people:
            self._outbox = self.service(self.environment.open_outbox)
            self._outbox.start()

    def go_live(self, graph: Graph, toolbox: Toolbox) -> None:
        was_serving = self.is_serving
        self._switch_triggers(on=False)
        super().go_live(graph, toolbox)
        self._switch_triggers(on=was_serving)

    @property
    def is_busy(self) -> bool:
        return self.dispatcher.is_busy or self.is_acting or bool(self._outbox and self._outbox.is_busy)

    def start(self, trigger: AnyTrigger, input: Any, **options: Any) -> Run:
        """Admit a run and take its first steps. Acknowledge it only after the next commit. See `create_run`."""
        run = self.create_run(trigger, input, **options)
        try:
            self.dispatcher.admit(run)
        except HeadraceError:
            # Otherwise a flood of refused inputs would stay in memory until the collector runs.
            run.release()
            raise
        return run

    async def start_once(self, key: Key, trigger: AnyTrigger, input: Any, **options: Any) -> int:
        if not key:
            return self.start(trigger, input, **options).id
        digest = idempotency.digest_of(key, trigger, input, options.get("customer"))
        async with self.locks("idempotency key", digest):
            for earlier in await self.store.find(IdempotencyKeyRow, digest):
                await idempotency.require_same_request(self, key, earlier.run, trigger, input, options)
                return earlier.run
            run = self.start(trigger, input, **options)
            self.journal.put(IdempotencyKeyRow(digest, run.id))
            await self.journal.commit()
            return run.id

    def ask(
        self,
        key: Key,
        trigger: AnyTrigger,
        input: Any,
        wanted: Predicate,
        callback: Callback,
        is_public: bool = False,
    ) -> Coroutine[Any, Any, None] | None:
        """Like `Backend.ask`, but a run that ends at once waits for its commit without the cost of a task."""
        if key:
            return super().ask(key, trigger, input, wanted, callback, is_public)
        run = self.start(trigger, input, is_public=is_public)
        # Event handlers run between the commit and the answer. Only `result` handles a failure in that gap.
        if run.has_ended and not self.toolbox.handlers:
            self.waiters.add(run.id, wanted, callback)
            return None
        return self._answer_later(run, wanted, callback)

    async def execute(self, command: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        return await command(self, *arguments)

    def wake(self, run_id: int, key: str) -> None:
        """End a run's `pause` under this key, wherever the run is. It does nothing if the run has ended."""

        def wake(run: Run) -> None:
            if run.has_ended:
                raise HeadraceError("conflict", "The run has ended.")
            run.wake(key)

        async def fetch_and_wake() -> None:
            with suppress(HeadraceError):
                await self.dispatcher.change(run_id, wake)

        if run := self.dispatcher.live.get(run_id):
            if key in run.waits:
                run.wake(key)
        else:
            self.background(fetch_and_wake())

    def is_unfinished(self, run_id: int) -> bool:
        return run_id in self.dispatcher.queues

    async def _answer_later(self, run: Run, wanted: Predicate, callback: Callback) -> None:
        if not run.stored:
            run.journal.require_working()  # A commit may have failed before this task started.
        await self._answer(run.id, wanted, callback)

    async def _current_result(self, run_id: int) -> Result | None:
        if run := self.dispatcher.live.get(run_id):
            return None if run.has_ended else run.published
        return await self.stored_result(run_id)

    def _accepted(self, run_id: int) -> Run | None:
        return self.dispatcher.live.get(run_id)

    async def _drain(self, grace: float) -> None:
        """Let work finish. No call starts in the second half of `grace`, because it would be interrupted."""
        self._switch_triggers(on=False)
        self.is_closing = True
        for run in self.dispatcher.live.values():
            interrupt(run.waiting_for_slots)
        await super()._drain(grace / 2)
        self.is_about_to_close = True
        await super()._drain(grace / 2)
        for run in self.dispatcher.live.values():
            run.forget_crashes()
        self.dispatcher.abandon()

    def _on_failed_commit(self) -> None:
        self._switch_triggers(on=False)
        self.dispatcher.abandon()
        super()._on_failed_commit()

    def _switch_triggers(self, *, on: bool) -> None:
        if on != self.is_serving:
            self.is_serving = on
            for node in self.graph.nodes.values():
                try:
                    node.start(self) if on else node.stop(self)
                except Exception:
                    log.exception("%s failed to %s.", node.id, "start" if on else "stop")
