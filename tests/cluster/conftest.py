"""In this folder, `project` is a cluster: its own database, on a PostgreSQL and a Temporal that the tests share."""

import gc
import json
from contextlib import AsyncExitStack

import pytest

from headrace import Agent
from headrace.config.cluster import ClusterSettings
from headrace.project.folder import Project
from tests.cluster.services import Postgres, Temporal
from tests.conftest import Workspace
from tests.processes import Worker


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="package")
def temporal():
    with Temporal() as service:
        yield service


class ClusterWorkspace(Workspace):
    def __init__(self, root, mock, **cluster):
        self.cluster = cluster
        """Change it, and then call `settings`."""
        self._others = AsyncExitStack()
        super().__init__(root, mock)

    def settings(self, more=""):
        super().settings(more)
        with (self.root / "headrace.yaml").open("a") as settings:
            settings.write(f"\ncluster: {json.dumps(self.cluster)}\n")

    def configure(self, **cluster):
        self.cluster |= cluster
        self.settings()

    async def join(self, **cluster):
        """Another agent in this process, with connections of its own, as on another machine."""
        project = Project(self.root)
        project.settings.cluster = ClusterSettings.model_validate(self.cluster | cluster)
        return await self._others.enter_async_context(Agent.open(project))

    async def dispose(self):
        await super().dispose()
        await self._others.aclose()

    async def work(self):
        """A real `headrace worker` process."""
        self._servers.append(worker := Worker(self.root))
        return await worker.start()

    def engines(self):
        return [runner._engine for runner in self.agent.worker._runners]

    async def crash(self):
        """Nothing more that this process does is stored, and the partitions that it held were cut off."""
        await self.agent.database.fetch("UPDATE lanes SET lease = 0 WHERE lease IS NOT NULL")
        self.agent.drain_seconds = 0
        return await self.open()


@pytest.fixture
async def project(tmp_path, mock, postgres, temporal):
    cluster = {"database": postgres.empty_database(), "temporal": temporal.address}
    workspace = ClusterWorkspace(tmp_path / "project", mock, **cluster)
    yield workspace
    await workspace.dispose()


def pytest_itemcollected(item):
    """These tests cut connections off, which can leave a socket to the collector."""
    item.add_marker(pytest.mark.filterwarnings("ignore:unclosed <socket.socket:ResourceWarning"))


@pytest.fixture(scope="package", autouse=True)
def collect_leftover_sockets():
    yield
    gc.collect()
