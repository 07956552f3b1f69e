"""`Agent`: a project, opened and running. The server and the command line are built on it too."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from headrace.common.values import from_python
from headrace.config.knowledge import declared_collections
from headrace.config.problems import Problem, errors_in
from headrace.engine import ids, operator, trace
from headrace.engine.backend import Backend, Environment, Outbox
from headrace.engine.clock import Clock
from headrace.engine.core import Engine
from headrace.engine.log import Result, StoredRun
from headrace.engine.result_waiters import is_settled
from headrace.engine.step import Go, Step
from headrace.engine.trace_types import Approval, RunTrace
from headrace.flow import identities
from headrace.flow.graph import Graph
from headrace.flow.node import Routes
from headrace.integrations.channels import health, outbox_commands
from headrace.integrations.mqtt import status as mqtt_status
from headrace.operations import chats, databases, retention
from headrace.operations.customers import Customers
from headrace.project.catalog import compile_graph
from headrace.project.data_folder import DataFolder
from headrace.project.folder import Project
from headrace.project.layout import DATA_FOLDER
from headrace.script.templates import as_identifier
from headrace.store.chats import HandoverStatus
from headrace.store.database import Database
from headrace.store.knowledge import has_documents
from headrace.store.rows import OWN_SCOPE
from headrace.store.sql import SqlStore
from headrace.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from headrace.server.app import App

log = logging.getLogger("headrace")
Mode = Literal["serve", "command", "read"]
"""`command` advances only the runs that it is asked about. `read` changes nothing, and so needs no lock."""
DRAIN_SECONDS = 20


@dataclass(frozen=True)
class Deployment:
    version: str
    flows: list[str]
    """The flows that are live."""
    held_back: list[str]
    """Files that failed their check."""
    problems: list[Problem]

    @property
    def ok(self) -> bool:
        return not errors_in(self.problems)

    def report(self, *, with_warnings: bool) -> None:
        for problem in self.problems:
            if problem.severity == "error" or with_warnings:
                problem.log()


class Agent:
    deployment: Deployment

    def __init__(self, project: Project, data: DataFolder, database: Database, engine: Backend) -> None:
        self.project = project
        self.data = data
        self.database = database
        self.engine = engine
        self.customers = Customers(self.engine, self.database, data)
        self.drain_seconds: float = DRAIN_SECONDS
        self._deploying = asyncio.Lock()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, project: str | os.PathLike[str] | Project = ".", *, mode: Mode = "serve"
    ) -> AsyncIterator["Agent"]:
        """Deploy the project's files, resume unfinished runs, and start its triggers."""
        async with cls.prepare(project, locked=mode != "read") as agent:
            agent.engine.is_for_command = mode == "command"
            if mode == "read":
                await agent.read_live_version()
            else:
                await agent.start(serving=mode == "serve")
            if mode == "serve":
                await agent.warm_up()
            yield agent

    @classmethod
    @asynccontextmanager
    async def prepare(
        cls,
        project: str | os.PathLike[str] | Project,
        *,
        locked: bool = True,
        data: Path | None = None,
        clock: Clock | None = None,
    ) -> AsyncIterator["Agent"]:
        """An agent that runs nothing until `start`, for callers who change its engine first.

        With its own `data` folder, as in a scenario test or shadow mode, it is never part of a cluster.
        """
        project = project if isinstance(project, Project) else Project(project)
        project.require_settings()
        folder = DataFolder(data or project.root / DATA_FOLDER)
        async with AsyncExitStack() as stack:
            log.addFilter(project.secrets)
            stack.callback(log.removeFilter, project.secrets)
            if project.settings.cluster and data is None:
                require_cluster_extra()
                from headrace.cluster.runtime import ClusterRuntime

                yield await stack.enter_async_context(ClusterRuntime.join(project, folder, clock or Clock()))
                return
            if locked:
                folder.lock()
                stack.callback(folder.unlock)
            database = await stack.enter_async_context(databases.open_sqlite(folder.database))
            engine = Engine(environment(project, folder, clock or Clock()), SqlStore(database))
            agent = cls(project, folder, database, engine)
            await agent.engine.open()
            stack.push_async_callback(lambda: agent.engine.close(agent.drain_seconds))
            yield agent

    async def start(self, *, serving: bool = True) -> None:
        (await self.deploy()).report(with_warnings=serving)
        if serving:
            await self.engine.serve()
            self.engine.service(retention.Sweeper).start(self.database)
            await self._serve_knowledge()
        else:
            self.embedded_engine.start_sending()

    async def _serve_knowledge(self) -> None:
        settings, root = self.project.settings, self.project.root
        if declared_collections(root, settings.knowledge) or await has_documents(self.database):
            from headrace.knowledge.service import Knowledge

            await self.engine.service(Knowledge).serve()

    async def read_live_version(self) -> None:
        """Load the live graph if it has renames, so that stored data is shown under the current names."""
        if (version := self.engine.state.get(OWN_SCOPE, "version")) and await self.engine.versions.identities(
            version
        ):
            self.engine.graph = await self.engine.versions.graph(version)

    async def warm_up(self) -> None:
        """Load what the first runs would otherwise wait for, such as a local model."""
        if self.engine.graph.has_examples:
            from headrace.intents.routing import warm_up

            await warm_up(self.engine)
        for node in self.engine.graph.nodes.values():
            try:
                await node.warm_up(self.engine)
            except HeadraceError as error:
                log.error("%s: %s", node.id, error.message)
                return

    async def deploy(self, only: Collection[str] | None = None) -> Deployment:
        """Make the files on disk live, or `only` some of them. Runs under way stay on their version."""
        engine = self.engine
        async with self._deploying:
            version = engine.state.get(OWN_SCOPE, "version")
            live = await engine.versions.sources(version) if version else {}
            toolbox = self.project.toolbox(engine.toolbox)
            plan = await asyncio.to_thread(self.project.plan, live, toolbox, only)
            graph = plan.graph
            graph.version = version if version and graph.sources == live else engine.ids.next()
            if graph.version == version:
                graph.assign_identities(await engine.versions.identities(version))
            else:
                engine.state.set(OWN_SCOPE, "removed", [[*each] for each in await self.identify(graph)])
                engine.versions.add(engine.journal, graph, deployed=True)
                engine.state.set(OWN_SCOPE, "version", graph.version)
            if (tools := self.identify_tools(toolbox)) != engine.state.get(OWN_SCOPE, "tools", []):
                engine.state.set(OWN_SCOPE, "tools", tools)
            await engine.journal.commit()
            engine.go_live(graph, toolbox)
            if isinstance(engine, Engine) and engine.is_serving:  # A cluster's client starts no nodes.
                for node in graph.nodes.values():
                    await node.until_live(engine)
        self.deployment = Deployment(
            ids.show(graph.version), sorted(graph.flows), plan.held_back, plan.problems
        )
        return self.deployment

    async def identify(self, graph: Graph) -> list[identities.IdentityRecord]:
        """Give renamed flows and nodes their earlier identities. Returns those that the graph has removed."""
        engine = self.engine
        if not (version := engine.state.get(OWN_SCOPE, "version")):
            return []
        live, removed = await engine.versions.graph(version), engine.state.get(OWN_SCOPE, "removed", ())
        return await asyncio.to_thread(identities.carry_over, graph, live, removed)

    def identify_tools(self, toolbox: Toolbox) -> list[list[Any]]:
        """Give renamed tools their earlier identities. Returns the list to store for the next deploy."""
        known = self.engine.state.get(OWN_SCOPE, "tools", ())
        return [[*each] for each in identities.carry_over_tools(toolbox.tools, known)]

    async def invoke(
        self,
        trigger: str,
        input: Any = None,
        *,
        session_id: str | int | None = None,
        idempotency_key: str | None = None,
        customer: str | int | None = None,
    ) -> Result:
        """Start a run, and return it when it ends, waits for the user, or needs an operator."""
        admission = self.admission(trigger, input, session_id, customer=customer)
        run_id = await self.engine.start_once(idempotency_key, **admission)
        return await self.engine.result(run_id, is_settled)

    async def stream(
        self,
        trigger: str,
        input: Any = None,
        *,
        session_id: str | int | None = None,
        idempotency_key: str | None = None,
        customer: str | int | None = None,
    ) -> AsyncIterator[dict[str, Any]]:
        """Like `invoke`, as events: `accepted`, then `node`, `token`, `tool` and `message`, then `done`."""
        admission = self.admission(trigger, input, session_id, customer=customer)
        async with aclosing(self.engine.stream(idempotency_key, wanted=is_settled, **admission)) as events:
            async for event in events:
                yield event

    async def result(self, run_id: str, timeout: float | None = None) -> Result:
        """A run once it is no longer running."""
        return await self.engine.result(ids.read(run_id), is_settled, timeout)

    async def trace(self, run_id: str) -> RunTrace:
        """A run with every step and effect."""
        return trace.trace(await StoredRun.load(self.engine.store, ids.read(run_id)))

    async def decide(
        self, approval_id: str, approved: bool, *, by: str | None = None, note: str | None = None
    ) -> Approval:
        return trace.approval(
            await operator.decide(self.engine, ids.read(approval_id, "approval"), approved, by, note)
        )

    async def resolve(
        self, run_id: str, happened: bool, result: Any = None, *, effect: str | None = None
    ) -> None:
        await operator.resolve(self.engine, ids.read(run_id), happened, from_python(result), effect)

    async def cancel(self, run_id: str) -> None:
        await operator.cancel(self.engine, ids.read(run_id))

    async def retry(self, run_id: str) -> None:
        await operator.retry(self.engine, ids.read(run_id))

    async def handovers(
        self, status: HandoverStatus | None = "open", *, limit: int = 100, before: str | None = None
    ) -> list[chats.Handover]:
        """Newest first. For the next page, pass the last one's id as `before`."""
        return await chats.handovers(self.database, status, limit, before)

    async def write_to_customer(
        self, handover_id: str, text: str, *, message_id: str | None = None, by: str | None = None
    ) -> chats.Handover:
        """Write as staff. Under the same `message_id`, a message is sent only once."""
        chats.require_sendable(text)
        key = self.engine.digest(message_id) if message_id else ids.show(self.engine.ids.next())
        await operator.write_to_customer(self.engine, ids.read(handover_id, "hand-over"), key, text, by)
        return await chats.handover(self.database, handover_id)

    async def hand_back(
        self, handover_id: str, *, by: str | None = None, note: str | None = None
    ) -> chats.Handover:
        await operator.hand_back(self.engine, ids.read(handover_id, "hand-over"), by, note)
        return await chats.handover(self.database, handover_id)

    async def messages(
        self, chat: str, customer: str | None = None, *, limit: int = 100, before: str | None = None
    ) -> list[chats.ChannelMessage]:
        """A chat as its customer saw it, newest first. A group's chat needs `customer`."""
        return await chats.messages(self.database, chat, customer, limit, before)

    async def outbox(
        self,
        states: Collection[chats.UnsentState] = chats.NEEDS_STAFF,
        *,
        limit: int = 100,
        before: str | None = None,
    ) -> list[chats.ChannelMessage]:
        """The messages in these states, newest first."""
        return await chats.outbox(self.database, states, limit, before)

    async def resend(self, message_id: str) -> None:
        await outbox_commands.resend(self.engine, ids.read(message_id, "message"))

    async def dismiss(self, message_id: str) -> None:
        await outbox_commands.dismiss(self.engine, ids.read(message_id, "message"))

    async def channels(self) -> list[health.ChannelStatus]:
        """How each channel is doing."""
        return await health.channels(self.engine)

    async def brokers(self) -> list[mqtt_status.BrokerStatus]:
        """How each connection to an MQTT broker is doing."""
        return await mqtt_status.brokers(self.engine)

    async def states(self) -> list[mqtt_status.StateCycleStatus]:
        """How each `agentStates` node is doing."""
        return await mqtt_status.states(self.engine)

    @property
    def embedded_engine(self) -> Engine:
        """The engine, for callers who know that the agent is in no cluster, as when it has its own `data` folder."""
        assert isinstance(self.engine, Engine)
        return self.engine

    @cached_property
    def asgi(self) -> "App":
        """Webhooks, the API and the editor, to mount in another application."""
        from headrace.server.app import App

        return App(self)

    def admission(
        self,
        trigger: str,
        input: Any,
        session_id: str | int | None,
        graph: Graph | None = None,
        *,
        customer: str | int | None = None,
    ) -> dict[str, Any]:
        """The engine's arguments for a run that is started directly. A webhook takes `input` as its body."""
        node = self.engine.trigger(trigger, graph)
        input = node.as_input(from_python(input))
        named = None if session_id is None else as_identifier(session_id, "sessionId")
        customer = None if customer is None else as_identifier(customer, "customer")
        if named and not customer:
            try:
                node.verified_customer(input)
            except HeadraceError:
                # For example, a chat in the editor has no token to read the customer from.
                customer = named
        return {"trigger": node, "input": input, "session_id": named, "customer": customer, "graph": graph}


def environment(project: Project, data: DataFolder, clock: Clock) -> Environment:
    return Environment(
        project.root,
        data.path,
        project.root / DATA_FOLDER,
        project.settings,
        project.secrets,
        clock,
        compile_graph,
        _route,
        _outbox,
    )


def require_cluster_extra() -> None:
    require_extra("cluster", "A cluster", "asyncpg", "temporalio")


def _outbox(engine: Engine) -> Outbox:
    from headrace.integrations.channels.outbox import ChannelOutbox

    return ChannelOutbox(engine)


async def _route(step: Step, routes: Routes) -> Go:
    if routes.has_examples:
        from headrace.intents.routing import route_by_examples

        return await route_by_examples(step, routes)
    from headrace.llm.routing import ask_for_route

    return await ask_for_route(step, routes)
