"""What the server, the command line and `Agent` use to start runs and wait for them.

There are two backends. `Engine` takes a run's steps itself, and `ClusterClient` leaves them to workers.
"""

import asyncio
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar, cast

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.common.values import pack
from headrace.config.project import ProjectSettings
from headrace.config.value_schemas import MemorySchema
from headrace.engine import chats, ids
from headrace.engine.clock import Clock
from headrace.engine.conversation import Conversation
from headrace.engine.digests import keyed_digest
from headrace.engine.effects import Middleware, Stage
from headrace.engine.idempotency import Key
from headrace.engine.journal import Journal
from headrace.engine.locks import Locks
from headrace.engine.log import Result, StoredRun
from headrace.engine.result_waiters import Callback, Predicate, ResultWaiters, is_stored
from headrace.engine.run import Listener, Run
from headrace.engine.state import SharedState
from headrace.engine.step import Go, Step
from headrace.engine.topics import Topics
from headrace.engine.trigger import AnyTrigger
from headrace.engine.versions import Versions
from headrace.flow.graph import Graph, Sources
from headrace.flow.node import Routes
from headrace.security.secrets import Secrets
from headrace.store.rows import OWN_SCOPE, ConversationKey, RunRow, StateRow, Store, own_value
from headrace.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from headrace.engine.core import Engine

log = logging.getLogger("headrace")
T = TypeVar("T")


class Service(Protocol):
    """Something that nodes share, such as a connection pool."""

    async def close(self) -> None: ...


class Outbox(Service, Protocol):
    """Sends the stored messages of chats."""

    def start(self) -> None:
        """Go on from what is stored. It is called again after a failed commit."""

    @property
    def is_busy(self) -> bool: ...


class Accepted(Protocol):
    @property
    def stored(self) -> Result | None:
        """The run as this process last knew it to be on disk."""


ServiceT = TypeVar("ServiceT", bound=Service)
_new_key: Callable[[tuple[str, ...]], ConversationKey] = partial(tuple.__new__, ConversationKey)
"""Builds a key several times as fast as the named tuple's own constructor."""


@dataclass(frozen=True)
class Environment:
    """What a backend is given by the layers above it."""

    root: Path
    """The project's folder."""
    data: Path
    project_data: Path
    """The engine's data folder, and the project's. They differ in scenario tests and shadow mode."""
    settings: ProjectSettings
    secrets: Secrets
    clock: Clock
    compile: Callable[[Sources], Graph]
    ask_for_route: Callable[[Step, Routes], Coroutine[Any, Any, Go]]
    open_outbox: Callable[["Engine"], Outbox]


class Backend(ABC):
    journal: Journal
    state: SharedState
    locks: Locks

    def __init__(self, environment: Environment, store: Store, graph: Graph | None = None) -> None:
        self.environment, self.store = environment, store
        self.root, self.settings = environment.root, environment.settings
        self.secrets, self.clock = environment.secrets, environment.clock
        self.graph = graph or environment.compile({})
        self.toolbox = Toolbox(None)
        self.memory_schema = MemorySchema(self.settings.memory)
        self.versions = Versions(store, environment.compile)
        self.ids = ids.Ids()
        self.waiters = ResultWaiters()
        self.topics = Topics()
        self.url = self.settings.server.public_url
        """Where staff reach the editor, if that is known."""
        self.observers: list[Callable[[Run, Result], None]] = []
        """Called after each commit of each run that this process executes, so they must be quick."""
        self.middleware: dict[Stage, Middleware] = {}
        """Stages to add to the chain that every effect passes through."""
        self.restored_at = 0.0
        """When the database was last restored from a backup."""
        self.digest_key = b""
        self.is_for_command = False
        """A command-line command has opened the project, and advances only the runs that it is asked about."""
        self.reaches_people = True
        """False in scenario tests and shadow mode, where no event handler is called and no channel connects."""
        self.is_offline = False
        """In a scenario test, triggers keep their timers and connect to nothing."""
        self.starts_mcp_servers = True
        self._should_serve = False
        self._random_ids = ids.unguessable()
        self._services: dict[object, Service] = {}
        self._tasks = Tasks()
        self._reopening: asyncio.Task[None] | None = None

    @property
    @abstractmethod
    def is_serving(self) -> bool: ...

    @property
    def intake(self) -> "Backend":
        """The backend that starts runs for any conversation. In a cluster, an engine has only its partition's."""
        return self

    @abstractmethod
    async def start_once(self, key: Key, trigger: AnyTrigger, input: Any, **options: Any) -> int:
        """Start a run unless this key has started one before, and return its id. See `create_run`."""

    @abstractmethod
    async def execute(self, command: Callable[..., Awaitable[T]], *arguments: Any) -> T:
        """Run an operator's command on the engine that has its run or conversation."""

    @abstractmethod
    async def _current_result(self, run_id: int) -> Result | None:
        """The run's current result, or None if callers must wait for its next commit."""

    @abstractmethod
    def _accepted(self, run_id: int) -> Accepted | None:
        """What this process knows of a run without asking the database."""

    async def open(self) -> None:
        """Read what is stored. No run advances until `serve`, or until a run is started."""
        self._open_journal(await self._read_state())

    async def serve(self, *, after_crash: bool = True) -> None:
        self._should_serve = True
        if not self.ticket_key:
            self.state.set(OWN_SCOPE, "ticketKey", os.urandom(32))

    def go_live(self, graph: Graph, toolbox: Toolbox) -> None:
        """New runs use this graph from now on."""
        self.graph, self.toolbox = graph, toolbox
        self.versions.keep_compiled(graph)

    async def close(self, grace: float) -> None:
        """Give active work `grace` seconds to finish or park. The rest continues at the next start."""
        self._should_serve = False
        if self._reopening:
            self._reopening.cancel()
        await self._drain(grace)
        with suppress(HeadraceError):
            await self.journal.commit()
        self.waiters.fail_all(HeadraceError("unavailable", "Headrace is stopping.", transient=True))
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for service in reversed(self._services.values()):
            await service.close()

    @property
    def is_acting(self) -> bool:
        """Whether a commit or background work, such as an action, is in progress. Closing would cut it off."""
        return bool(self._tasks) or self.journal.is_writing

    @property
    def is_busy(self) -> bool:
        return self.is_acting

    async def quiet(self) -> None:
        """Wait until nothing is running in this process, and all changes are on disk."""
        await self.journal.commit()
        while self.is_busy:
            await asyncio.sleep(0.002)
            self.journal.require_working()

    @property
    def ticket_key(self) -> bytes:
        """The key that signs each `resultUrl`."""
        return bytes(self.state.get(OWN_SCOPE, "ticketKey", b""))

    def digest(self, value: Any) -> str:
        return keyed_digest(self.digest_key, value)

    def trigger(self, name: str, graph: Graph | None = None) -> AnyTrigger:
        return cast(AnyTrigger, (graph or self.graph).find(name, only_triggers=True))

    def service(self, make: Callable[[Self], ServiceT]) -> ServiceT:
        """The one object that `make` builds, on first use. It is closed with the backend."""
        if make not in self._services:
            self._services[make] = make(self)
        return cast(ServiceT, self._services[make])

    def provide(self, make: Callable[[Self], Service], service: Service) -> None:
        """Use this object in place of the one that `make` would build."""
        self._services[make] = service

    def background(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """Run something short that stopping should wait for."""
        return self._tasks.spawn(work)

    def create_run(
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
        """Create a run that has taken no step and is not stored yet."""
        journal, now = self.journal, self.clock.now
        journal.require_working()
        input, arrived = trigger.scrub(self.secrets, input), now()
        named, history, customer, named_customer = trigger.address(input, session_id, customer)
        session_id = named or next(self._random_ids)
        key = _new_key((customer or session_id, trigger.flow.identity, "session", session_id))
        session = Conversation(self, key, named is not None, self.memory_schema.defaults)
        entries: list[Any] = [("input", trigger.id, "", 0, 0, None, (input,), arrived, arrived, None)]
        engine: Engine = self  # type: ignore[assignment]  # Any other backend only stores the run.
        # fmt: off
        run = Run(
            engine, journal, now, self.ids.next(), graph or self.graph, trigger, session, input, arrived, entries,
            [input], named is not None, customer, named_customer, history, listener, deadline, is_public, due,
        )
        # fmt: on
        run.root.add(trigger, 0)
        if trigger.is_chat and (chat := trigger.chat_of(input, customer)):
            run.chat, run.first_rows = chat, [chats.received(run.id, chat, input)]
        return run

    async def result(self, run_id: int, wanted: Predicate, timeout: float | None = None) -> Result:
        """Wait until a run's stored result satisfies `wanted`. After `timeout`, return it as it is stored."""
        accepted, future = self._accepted(run_id), self.waiters.expect(run_id, wanted)
        try:
            result = await self._current_result(run_id)
            if result and wanted(result):
                return result
            return await asyncio.wait_for(future, timeout)
        except TimeoutError:
            return await self.result(run_id, is_stored)
        except HeadraceError as error:
            if error.code == "unavailable" and accepted and accepted.stored:
                # A stored run will continue, so its caller must not be told to try again.
                return accepted.stored
            raise
        finally:
            future.cancel()

    async def stored_result(self, run_id: int) -> Result:
        return (await StoredRun.load(self.store, run_id)).result

    def ask(
        self,
        key: Key,
        trigger: AnyTrigger,
        input: Any,
        wanted: Predicate,
        callback: Callback,
        is_public: bool = False,
    ) -> Coroutine[Any, Any, None] | None:
        """Start a run, and pass its result to `callback`. The caller must await what this returns, if anything."""

        async def start_and_answer() -> None:
            await self._answer(
                await self.start_once(key, trigger, input, is_public=is_public), wanted, callback
            )

        return start_and_answer()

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

    async def _answer(self, run_id: int, wanted: Predicate, callback: Callback) -> None:
        callback(await self.result(run_id, wanted, limits.REPLY_SECONDS))

    async def _read_state(self) -> Sequence[StateRow]:
        for row in await self.store.find(RunRow, last=1):
            self.ids.skip_past(row.id)
        rows = await self.store.find(StateRow)
        self.digest_key = await own_value(self.store, "digestKey")
        self.restored_at = await own_value(self.store, "restoredAt", 0.0)
        return rows

    def _open_journal(self, state: Sequence[StateRow]) -> None:
        self.journal = Journal(self.store, self._on_failed_commit)
        self.state = SharedState(self.journal, state)
        self.locks = Locks()

    async def _drain(self, grace: float) -> None:
        with suppress(TimeoutError, HeadraceError):
            await asyncio.wait_for(self.quiet(), grace)

    def _on_failed_commit(self) -> None:
        """Memory is now ahead of the disk, so behave as after a crash."""
        self.waiters.fail_all(HeadraceError("unavailable", self.journal.failure or "", transient=True))
        self._restart()

    def _restart(self) -> None:
        if self._reopening:
            self._reopening.cancel()
        self._reopening = asyncio.create_task(self._reopen())

    async def _reopen(self) -> None:
        """Start again from what is stored, once the database takes writes."""
        while self.journal.failure:
            await asyncio.sleep(0.25)
            with suppress(HeadraceError):
                await self.store.commit([StateRow(OWN_SCOPE, "reopened", pack(self.clock.now()))])
                await self.open()
        log.warning("Storage works again.")
        if self._should_serve:
            await self.serve(after_crash=False)
        self._reopening = None
