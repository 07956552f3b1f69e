"""The engine: where runs are admitted, and what holds the parts that they share."""

import asyncio
import logging
import os
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.common.values import pack
from headrace.config.project import ProjectSettings
from headrace.config.value_schemas import MemorySchema
from headrace.engine import attempts, budget, idempotency, ids, once, repeats
from headrace.engine.clock import Clock
from headrace.engine.conversation import Conversation
from headrace.engine.digests import keyed_digest
from headrace.engine.dispatcher import Dispatcher
from headrace.engine.effects import Middleware, Stage
from headrace.engine.idempotency import Key
from headrace.engine.journal import Journal
from headrace.engine.locks import Locks
from headrace.engine.log import Result, StoredRun
from headrace.engine.result_waiters import Callback, Predicate, ResultWaiters, is_stored
from headrace.engine.run import Listener, Run, interrupt
from headrace.engine.state import SharedState
from headrace.engine.step import Go, Step
from headrace.engine.trigger import AnyTrigger
from headrace.engine.versions import Versions
from headrace.flow.graph import Graph, Sources
from headrace.flow.node import Routes
from headrace.security.secrets import Secrets
from headrace.store.rows import (
    OWN_SCOPE,
    ConversationKey,
    IdempotencyKeyRow,
    RunRow,
    StateRow,
    Store,
    own_value,
)
from headrace.tools.toolbox import Toolbox

log = logging.getLogger("headrace")
T = TypeVar("T")


class Service(Protocol):
    """Something that nodes share, such as a connection pool."""

    async def close(self) -> None: ...


ServiceT = TypeVar("ServiceT", bound=Service)


_new_key: Callable[[tuple[str, ...]], ConversationKey] = partial(tuple.__new__, ConversationKey)
"""Several times as fast as the named tuple's own constructor."""


class Engine:
    journal: Journal
    state: SharedState
    locks: Locks
    ledger: budget.Ledger
    is_front = False
    """Other processes take the steps of its runs."""

    def __init__(
        self,
        root: Path,
        store: Store,
        settings: ProjectSettings,
        secrets: Secrets,
        toolbox: Toolbox,
        build: Callable[[Sources], Graph],
        ask_for_route: Callable[[Step, Routes], Coroutine[Any, Any, Go]],
        clock: Clock,
    ) -> None:
        self.root = root
        """The project's folder."""
        self.store = store
        self.settings = settings
        self.secrets = secrets
        self.toolbox = toolbox
        self.ask_for_route = ask_for_route
        self.clock = clock
        self.middleware: dict[Stage, Middleware] = {
            Stage.REPEATS: repeats.no_repeats,
            Stage.ONCE: once.one_run_at_a_time,
            Stage.JOURNAL: attempts.journalled,
        }
        """The chain that every effect passes through. The run's graph may add to it."""
        self.graph = build({})
        self.memory_schema = MemorySchema(settings.memory)
        self.versions = Versions(store, build)
        self.ids = ids.Ids()
        self._random_ids = ids.unguessable()
        self.waiters = ResultWaiters()
        self.dispatcher = Dispatcher(self)
        self.observers: list[Callable[[Run, Result], None]] = []
        """Called after each commit of each run, so they must be quick."""
        self.is_serving = False
        self.is_for_command = False
        self.is_closing = self.is_about_to_close = False
        """Once closing, no call waits for a slot. Once about to close, none starts."""
        self.restored_at = 0.0
        """When the database was last restored from a backup."""
        self.digest_key = b""
        self.tells_handlers = True
        self.is_offline = False
        """In a scenario test, triggers keep their timers and connect to nothing."""
        self._services: dict[object, Service] = {}
        self._tasks = Tasks()
        self._reopening: asyncio.Task[None] | None = None

    async def open(self) -> None:
        """Read what is stored. Nothing moves until `serve`, or until a run is started."""
        for row in await self.store.find(RunRow, last=1):
            self.ids.skip_past(row.id)
        rows = await self.store.find(StateRow)
        self.digest_key = await own_value(self.store, "digestKey")
        self.restored_at = await own_value(self.store, "restoredAt", 0.0)
        await self.dispatcher.load()
        self.journal = Journal(self.store, self._on_failed_commit)
        self.state = SharedState(self.journal, rows)
        self.locks = Locks()
        spent = self.state.scope(budget.SCOPE)
        self.ledger = budget.Ledger(self.clock, spent, partial(self.state.set, budget.SCOPE))

    async def serve(self, *, after_crash: bool = True) -> None:
        """Take up unfinished runs, and let triggers fire."""
        if not self.ticket_key:
            self.state.set(OWN_SCOPE, "ticketKey", os.urandom(32))
        await self.dispatcher.recover(after_crash=after_crash)
        self._switch_triggers(on=True)

    @property
    def ticket_key(self) -> bytes:
        """Signs the addresses of late results."""
        return bytes(self.state.get(OWN_SCOPE, "ticketKey", b""))

    def digest(self, value: Any) -> str:
        return keyed_digest(self.digest_key, value)

    def go_live(self, graph: Graph, toolbox: Toolbox) -> None:
        """New runs use this graph from now on."""
        was_serving = self.is_serving
        self._switch_triggers(on=False)
        self.graph, self.toolbox = graph, toolbox
        self.versions.keep_compiled(graph)
        self._switch_triggers(on=was_serving)

    async def close(self, grace: float) -> None:
        """Give runs that are at work `grace` seconds to finish or park. The rest go on at the next start."""
        self._switch_triggers(on=False)
        if self._reopening:
            self._reopening.cancel()
        await self._drain(grace)
        for run in self.dispatcher.live.values():
            if run.recoveries or run.interruptions:  # It was not what stopped the process.
                run.recoveries = run.interruptions = 0
                run.touch()
        self.dispatcher.abandon()
        with suppress(HeadraceError):
            await self.journal.commit()
        self.waiters.fail_all(HeadraceError("unavailable", "Headrace is stopping.", transient=True))
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for service in reversed(self._services.values()):
            await service.close()

    async def _drain(self, grace: float) -> None:
        """A call that starts late would be cut off, so none starts in the second half of the time."""
        self.is_closing = True
        for run in self.dispatcher.live.values():
            interrupt(run.waiting_for_slots)
        for is_second_half in (False, True):
            self.is_about_to_close = is_second_half
            with suppress(TimeoutError, HeadraceError):
                await asyncio.wait_for(self.quiet(), grace / 2)

    async def quiet(self) -> None:
        """Wait until every run has ended or parked, and that is on disk."""
        await self.journal.commit()
        while self.dispatcher.is_busy or self._tasks or self.journal.is_writing:
            await asyncio.sleep(0.002)
            self.journal.require_working()

    def trigger(self, name: str, graph: Graph | None = None) -> AnyTrigger:
        return cast(AnyTrigger, (graph or self.graph).find(name, only_triggers=True))

    def start(
        self,
        trigger: AnyTrigger,
        input: Any,
        *,
        session_id: str | None = None,
        customer: str | None = None,
        is_public: bool = False,
        due: float | None = None,
        listener: Listener | None = None,
        deadline: float | None = None,
        graph: Graph | None = None,
    ) -> Run:
        """Admit a run and take its first steps. Acknowledge it only after the next commit."""
        journal, now = self.journal, self.clock.now
        journal.require_working()
        input, arrived = trigger.scrub(self.secrets, input), now()
        named, history, customer = trigger.address(input, session_id, customer)
        session_id = named or next(self._random_ids)
        key = _new_key((customer or session_id, trigger.flow.identity, "session", session_id))
        session = Conversation(self, key, named is not None, self.memory_schema.defaults)
        entries: list[Any] = [("input", trigger.id, "", 0, 0, None, (input,), arrived, arrived, None)]
        # fmt: off
        run = Run(
            self, journal, now, self.ids.next(), graph or self.graph, trigger, session, input, arrived, entries,
            [input], named is not None, customer, named or history, history, listener, deadline, is_public, due,
        )
        # fmt: on
        run.root.add(trigger, 0)
        try:
            self.dispatcher.admit(run)
        except HeadraceError:
            run.release()  # Or a flood of refused inputs would stay in memory until the collector runs.
            raise
        return run

    async def start_once(self, key: Key, trigger: AnyTrigger, input: Any, **options: Any) -> int:
        """The id of the run that this idempotency key or this delivery has started, now or before."""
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

    async def result(self, run_id: int, wanted: Predicate, timeout: float | None = None) -> Result:
        """A run once it is stored as wanted, or as it is stored when the time is up."""
        run = self.dispatcher.live.get(run_id)
        future = self.waiters.expect(run_id, wanted)
        try:
            if run and run.has_ended:  # Only its commit is still to come.
                return await future
            result = run.published if run else await self.stored_result(run_id)
            if result and wanted(result):
                return result
            return await asyncio.wait_for(future, timeout)
        except TimeoutError:
            return await self.result(run_id, is_stored)
        except HeadraceError:
            if run and run.stored:  # It will go on, so its caller must not be told to try again.
                return run.stored
            raise
        finally:
            future.cancel()

    def ask(
        self,
        key: Key,
        trigger: AnyTrigger,
        input: Any,
        wanted: Predicate,
        callback: Callback,
        is_public: bool = False,
    ) -> Coroutine[Any, Any, None] | None:
        """`start_once`, and then `result` for `callback`. A run that ends at once waits for its commit with no task."""
        run = None if key or self.is_front else self.start(trigger, input, is_public=is_public)
        # While handlers hear of it, it is stored and its caller still waits. Only `result` allows for that.
        if run and run.has_ended and not self.toolbox.handlers:
            self.waiters.add(run.id, wanted, callback)
            return None
        return self._ask_and_wait(
            run or self.start_once(key, trigger, input, is_public=is_public), wanted, callback
        )

    async def _ask_and_wait(
        self, started: Run | Awaitable[int], wanted: Predicate, callback: Callback
    ) -> None:
        if isinstance(started, Run) and not started.stored:
            started.journal.require_working()  # A commit may have failed before this task's first turn.
        run_id = started.id if isinstance(started, Run) else await started
        callback(await self.result(run_id, wanted, limits.REPLY_SECONDS))

    async def stored_result(self, run_id: int) -> Result:
        return (await StoredRun.load(self.store, run_id)).result

    async def stream(
        self, key: Key, trigger: AnyTrigger, input: Any, wanted: Predicate, **options: Any
    ) -> AsyncGenerator[dict[str, Any], None]:
        """Start a run. The first event is `accepted`, once it is stored, and the last is `done`, with its result."""
        events: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        run_id = await self.start_once(key, trigger, input, listener=events.put_nowait, **options)
        accepted = await self.result(run_id, is_stored)
        ending = asyncio.create_task(self.result(run_id, wanted))
        ending.add_done_callback(lambda _: events.put_nowait(None))
        try:
            yield {"type": "accepted", "runId": accepted.id, "sessionId": accepted.session_id}
            while event := await events.get():
                yield event
            yield {"type": "done", "run": ending.result()}
        finally:
            ending.cancel()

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

    def service(self, make: Callable[["Engine"], ServiceT]) -> ServiceT:
        """The one that `make` builds, on first use. It is closed with the engine."""
        if make not in self._services:
            self._services[make] = make(self)
        return cast(ServiceT, self._services[make])

    def background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run something short that stopping should wait for."""
        return self._tasks.spawn(work)

    def _switch_triggers(self, *, on: bool) -> None:
        if on != self.is_serving:
            self.is_serving = on
            for node in self.graph.nodes.values():
                try:
                    node.start(self) if on else node.stop(self)
                except Exception:
                    log.exception("%s failed to %s.", node.id, "start" if on else "stop")

    def _on_failed_commit(self) -> None:
        """Behave as after a crash: forget all that is not on disk, and start again once the disk takes writes."""
        was_serving = self.is_serving or self._reopening is not None
        self._switch_triggers(on=False)
        self.dispatcher.abandon()
        self.waiters.fail_all(HeadraceError("unavailable", self.journal.failure or "", transient=True))
        if self._reopening:
            self._reopening.cancel()
        self._reopening = asyncio.create_task(self._reopen(was_serving))

    async def _reopen(self, was_serving: bool) -> None:
        while self.journal.failure:
            await asyncio.sleep(0.25)
            with suppress(HeadraceError):
                await self.store.commit([StateRow(OWN_SCOPE, "reopened", pack(self.clock.now()))])
                await self.open()
        log.warning("Storage works again.")
        if was_serving:
            await self.serve(after_crash=False)
        self._reopening = None
