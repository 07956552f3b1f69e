"""`Agent` in a cluster: it follows the deploys of other processes, and may be a worker too."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress

from headrace.cluster import partitions, schema
from headrace.cluster.client import ClusterClient
from headrace.cluster.connections import ClusterConnections
from headrace.cluster.placement import SINGLETON, needs_singleton
from headrace.cluster.waiting import wait_event
from headrace.cluster.worker import Worker
from headrace.common.errors import HeadraceError
from headrace.common.values import pack
from headrace.engine import ids, operator
from headrace.engine.clock import Clock
from headrace.engine.core import Engine
from headrace.operations import retention
from headrace.project.data_folder import DataFolder
from headrace.project.folder import Project
from headrace.runtime import Agent, Deployment, environment
from headrace.store.rows import OWN_SCOPE

log = logging.getLogger("headrace")
_STARTED_WITH = "cluster.startedWith"
_POLL_SECONDS = 1
_STATE_POLL_SECONDS = 5
_SINGLETON_SECONDS = 5


@operator.command
async def _until_live(engine: Engine) -> None:
    for node in engine.graph.nodes.values():
        await node.until_live(engine)


class ClusterRuntime(Agent):
    engine: ClusterClient

    def __init__(
        self, project: Project, data: DataFolder, connections: ClusterConnections, clock: Clock
    ) -> None:
        super().__init__(
            project, data, connections.database, ClusterClient(environment(project, data, clock), connections)
        )
        self.connections = connections
        self.worker: Worker | None = None
        self.deployment = Deployment(ids.show(0), [], [], [])
        self._followed: object = None
        self._scopes = {OWN_SCOPE}
        """The scopes of shared state that servers write, as far as this process has been notified."""
        self._stale: set[str] = set()
        self._has_changes = asyncio.Event()
        self._open = AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def join(cls, project: Project, data: DataFolder, clock: Clock) -> AsyncIterator["ClusterRuntime"]:
        async with ClusterConnections.open(project) as connections:
            runtime = cls(project, data, connections, clock)
            await runtime._require_data_moved()
            async with runtime._open as stack:
                stack.enter_context(connections.bus.listen("run", runtime.engine.on_run_changed))
                stack.enter_context(connections.bus.listen("state", runtime._on_state_changed))
                await runtime.engine.open()
                stack.push_async_callback(lambda: runtime.engine.close(runtime.drain_seconds))
                runtime._repeat(runtime.engine.poll_awaited_runs, _POLL_SECONDS)
                yield runtime

    async def start(self, *, serving: bool = True) -> None:
        """Start, and deploy the files on disk unless the cluster has started with exactly these before.

        Otherwise a restart could undo a newer deploy.
        """
        engine = self.engine
        if serving:
            await self.connections.temporal.client()
        files = self.project.read()[0]
        digest = hashlib.sha256(pack(files)).hexdigest()
        if not engine.state.get(OWN_SCOPE, "version") or (
            serving and not engine.state.get(_STARTED_WITH, digest)
        ):
            (await self.deploy()).report(with_warnings=serving)
            engine.state.set(_STARTED_WITH, digest, True)
            await engine.journal.commit()
        await self.catch_up()
        if serving and files != engine.graph.sources and not self.deployment.held_back:
            log.warning("The flows on disk are not the live ones. To make them live, run: headrace deploy")
        self._repeat(self._follow_changes, 0)
        if serving:
            await engine.serve()
            engine.service(retention.Sweeper).start(self.database)
            await self._serve_knowledge()
            self._repeat(self.connections.remind, _POLL_SECONDS)
            if self.connections.settings.servers_work:
                await self._start_worker()
                await self._wait_for_singleton()
        elif await self.connections.bus.is_alone():
            log.warning("No server or worker is running in this cluster, so runs wait until one starts.")

    async def work(self) -> Worker:
        """Run flows and nothing else. A worker deploys nothing, and takes the flows from the database."""
        await self.connections.temporal.client()
        await self.catch_up()
        await super().warm_up()
        self._repeat(self._follow_changes, 0)
        self._repeat(self.connections.remind, _POLL_SECONDS)
        return await self._start_worker()

    async def warm_up(self) -> None:
        if self.worker:
            await super().warm_up()

    async def deploy(self, only: Collection[str] | None = None) -> Deployment:
        engine = self.engine
        async with schema.one_at_a_time(self.connections.database, schema.DEPLOYING):
            await engine.reload_state(OWN_SCOPE)
            deployment = await super().deploy(only)
            # The tools may have changed although the flows have not.
            self._followed = (engine.graph.version, engine.ids.next())
            engine.state.set(OWN_SCOPE, "deploy", self._followed[1])
            await engine.journal.commit()
        await self._signal_partitions()
        if engine.is_serving:
            await self._wait_for_singleton()
        return deployment

    async def catch_up(self) -> None:
        """Make live here what is live in the cluster, with the tools that are on this machine's disk."""
        engine = self.engine
        async with self._deploying:
            await engine.reload_state(OWN_SCOPE)
            version = engine.state.get(OWN_SCOPE, "version")
            if not version or self._followed == (latest := (version, engine.state.get(OWN_SCOPE, "deploy"))):
                return
            graph = await engine.versions.graph(version)
            self.identify_tools(toolbox := self.project.toolbox(engine.toolbox))
            engine.go_live(graph, toolbox)
            self.deployment = Deployment(ids.show(version), sorted(graph.flows), [], list(toolbox.problems))
            self.deployment.report(with_warnings=False)
            engine.background(self.warm_up())
            await self._signal_partitions()
            self._followed = latest  # Set last, so that the next poll tries again after a failure.

    async def _signal_partitions(self) -> None:
        """Every process signals the singleton partition, so that it starts even if the deployer has died."""
        if self.worker:
            self.worker.follow_deploy()
        if needs_singleton(self.engine):
            async with self.connections.database.transaction() as transaction:
                signal = await partitions.signal(transaction, SINGLETON)
            self.engine.background(self.connections.deliver(signal))

    async def _wait_for_singleton(self) -> None:
        """Wait until the singleton partition's triggers are live, but only briefly: there may be no worker yet."""
        if needs_singleton(self.engine):
            with suppress(TimeoutError, HeadraceError):
                await asyncio.wait_for(_until_live(self.engine), _SINGLETON_SECONDS)

    async def _start_worker(self) -> Worker:
        worker = Worker(self.engine, self.catch_up)
        await worker.start()
        self._open.push_async_callback(lambda: worker.stop(self.drain_seconds))
        self.worker = worker
        return worker

    async def _require_data_moved(self) -> None:
        if self.data.database.exists() and not await self.database.fetch("SELECT 1 FROM versions LIMIT 1"):
            message = (
                f"{self.data.database} holds this project's runs and conversations, and the cluster is empty. "
                "Bring them along with: headrace move. To start without them, move that file away."
            )
            raise HeadraceError("conflict", message)

    def _on_state_changed(self, scope: str) -> None:
        self._scopes.add(scope)
        self._stale.add(scope)
        self._has_changes.set()

    async def _follow_changes(self) -> None:
        await wait_event(self._has_changes, _STATE_POLL_SECONDS)
        stale, self._stale = self._stale or set(self._scopes), set()
        for scope in stale:
            await (self.catch_up() if scope == OWN_SCOPE else self.engine.reload_state(scope))

    def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        async def repeat() -> None:
            while True:
                try:
                    await chore()
                except HeadraceError:
                    pass  # The bus already logs that the database is unreachable.
                except Exception:
                    log.exception("%s failed, and will be tried again.", chore.__name__)
                await asyncio.sleep(seconds)

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        task = asyncio.create_task(repeat())
        self._open.push_async_callback(stop)
