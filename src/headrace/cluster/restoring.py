"""Tells a cluster that its database has been put back to an earlier time."""

import time

from headrace import databases
from headrace.cluster import lanes
from headrace.cluster.links import Links
from headrace.errors import HeadraceError
from headrace.project import Project
from headrace.store.rows import SqlStore


async def note_restore(project: Project) -> int:
    """Returns how many runs are unfinished."""
    async with Links.open(project) as links:
        if not await links.bus.is_alone():
            raise HeadraceError(
                "in_use", "Servers or workers are using the cluster's database. Stop them first."
            )
        await databases.set_restored_at(links.database, time.time())
        await lanes.call_all(links.database)
        return len(await SqlStore(links.database).unfinished())
