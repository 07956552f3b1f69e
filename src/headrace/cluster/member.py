"""`Agent` in a cluster: it follows the deploys of other processes, and may be a worker too."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from headrace.agent import Agent, Deployment
from headrace.cluster import lanes, schema
from headrace.cluster.front import Front, FrontStore
from headrace.cluster.links import Links
from headrace.cluster.patience import rung
from headrace.cluster.placement import OWNER, owned_flows
from headrace.cluster.worker import Worker
from headrace.data_folder import DataFolder
from headrace.engine import ids, operator
from headrace.engine.clock import Clock
from headrace.engine.core import Engine
from headrace.engine.store import OWN_SCOPE
from headrace.errors import HeadraceError
from headrace.project import Project
from headrace.store import retention
from headrace.values import pack

log = logging.getLogger("headrace")
_STARTED_WITH = "cluster.startedWith"
_POLL_SECONDS = 1
_STATE_POLL_SECONDS = 5
_OWNER_SECONDS = 5


@operator.order
async def _until_live(engine: Engine) -> None:
    for node in engine.graph.nodes.values():
        await node.until_live(engine)


class Member(Agent):
    engine: Front

    def __init__(self, project: Project, data: DataFolder, links: Links, clock: Clock) -> None:
        super().__init__(project, data, FrontStore(links), clock, partial(Front, links))
        self.links = links
        self.worker: Worker | None = None
        self.deployment = Deployment(ids.show(0), [], [], [])
        self._followed: object = None
        self._scopes = {OWN_SCOPE}
        """Those that servers write, as far as this process has heard."""
        self._stale: set[str] = set()
        self._has_news = asyncio.Event()
        self._open = AsyncExitStack()

    @classmethod
    @asynccontextmanager
    async def join(cls, project: Project, data: DataFolder, clock: Clock) -> AsyncIterator["Member"]:
        async with Links.open(project) as links:
            member = cls(project, data, links, clock)
            await member._require_data_moved()
            async with member._open as stack:
                stack.enter_context(links.bus.listen("run", member.engine.hear_of))
                stack.enter_context(links.bus.listen("state", member._hear_of_state))
                await member.engine.open()
                stack.push_async_callback(lambda: member.engine.close(member.drain_seconds))
                member._repeat(member.engine.look_for_lost_news, _POLL_SECONDS)
                yield member

    async def start(self, *, serving: bool = True) -> None:
        """Files that the cluster has started with before are not deployed again: someone may have gone on since."""
        engine = self.engine
        if serving:
            await self.links.temporal.client()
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
        self._repeat(self._keep_up, 0)
        if serving:
            await engine.serve()
            engine.service(retention.Sweeper).start(self.database)
            self._repeat(self.links.remind, _POLL_SECONDS)
            if self.links.settings.servers_work:
                await self._start_worker()
                await self._wait_for_owner()
        elif await self.links.bus.is_alone():
            log.warning("No server or worker is running in this cluster, so runs wait until one starts.")

    async def work(self) -> Worker:
        """Run flows and nothing else. A worker deploys nothing, and takes the flows from the database."""
        await self.links.temporal.client()
        await self.catch_up()
        await super().warm_up()
        self._repeat(self._keep_up, 0)
        self._repeat(self.links.remind, _POLL_SECONDS)
        return await self._start_worker()

    async def warm_up(self) -> None:
        if self.worker:
            await super().warm_up()

    async def deploy(self, only: Collection[str] | None = None) -> Deployment:
        engine = self.engine
        async with schema.one_at_a_time(self.links.database, schema.DEPLOYING):
            await engine.read_again(OWN_SCOPE)
            deployment = await super().deploy(only)
            # The tools may have changed although the flows have not.
            self._followed = (engine.graph.version, engine.ids.next())
            engine.state.set(OWN_SCOPE, "deploy", self._followed[1])
            await engine.journal.commit()
        await self._tell_lanes()
        if engine.is_serving:
            await self._wait_for_owner()
        return deployment

    async def catch_up(self) -> None:
        """Make live here what is live in the cluster, with the tools that are on this machine's disk."""
        engine = self.engine
        async with self._deploying:
            await engine.read_again(OWN_SCOPE)
            version = engine.state.get(OWN_SCOPE, "version")
            if not version or self._followed == (latest := (version, engine.state.get(OWN_SCOPE, "deploy"))):
                return
            graph = await engine.versions.graph(version)
            engine.go_live(graph, toolbox := self.project.toolbox(engine.toolbox))
            self.deployment = Deployment(ids.show(version), sorted(graph.flows), [], list(toolbox.problems))
            self.deployment.report(with_warnings=False)
            engine.background(self.warm_up())
            await self._tell_lanes()
            self._followed = latest  # Last, so that the next round makes up for a failure.

    async def _tell_lanes(self) -> None:
        """Every process calls the owner, so that it starts even if the one that deployed has died."""
        if self.worker:
            self.worker.follow_deploy()
        if owned_flows(self.engine.graph):
            async with self.links.database.transaction() as transaction:
                call = await lanes.call(transaction, OWNER)
            self.engine.background(self.links.deliver(call))

    async def _wait_for_owner(self) -> None:
        """Only for a moment, since there may be no worker yet."""
        if owned_flows(self.engine.graph):
            with suppress(TimeoutError, HeadraceError):
                await asyncio.wait_for(_until_live(self.engine), _OWNER_SECONDS)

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

    def _hear_of_state(self, scope: str) -> None:
        self._scopes.add(scope)
        self._stale.add(scope)
        self._has_news.set()

    async def _keep_up(self) -> None:
        await rung(self._has_news, _STATE_POLL_SECONDS)
        stale, self._stale = self._stale or set(self._scopes), set()
        for scope in stale:
            await (self.catch_up() if scope == OWN_SCOPE else self.engine.read_again(scope))

    def _repeat(self, chore: Callable[[], Awaitable[None]], seconds: float) -> None:
        async def repeat() -> None:
            while True:
                try:
                    await chore()
                except HeadraceError:
                    pass  # The bus says when the database is away.
                except Exception:
                    log.exception("%s failed, and will be tried again.", chore.__name__)
                await asyncio.sleep(seconds)

        async def stop() -> None:
            task.cancel()
            await asyncio.wait([task])

        task = asyncio.create_task(repeat())
        self._open.push_async_callback(stop)
