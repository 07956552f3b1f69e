"""Tells a cluster that its database has been put back to an earlier time."""

import time

from headrace.cluster import partitions
from headrace.cluster.connections import ClusterConnections
from headrace.common.errors import HeadraceError
from headrace.operations import databases
from headrace.project.folder import Project
from headrace.store.sql import SqlStore


async def note_restore(project: Project) -> int:
    """Returns how many runs are unfinished."""
    async with ClusterConnections.open(project) as connections:
        if not await connections.bus.is_alone():
            raise HeadraceError(
                "in_use", "Servers or workers are using the cluster's database. Stop them first."
            )
        await databases.set_restored_at(connections.database, time.time())
        await partitions.signal_all(connections.database)
        return len(await SqlStore(connections.database).unfinished())
