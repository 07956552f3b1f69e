"""Copies an embedded project's data into an empty cluster, all or nothing."""

from contextlib import AsyncExitStack

from headrace.cluster import partitions
from headrace.cluster.bus import Bus
from headrace.cluster.connections import ClusterConnections
from headrace.cluster.partition_store import ENQUEUE
from headrace.cluster.placement import SINGLETON, singleton_flows
from headrace.common.errors import HeadraceError
from headrace.common.values import unpack
from headrace.engine.versions import Versions
from headrace.operations import databases
from headrace.project.catalog import compile_graph
from headrace.project.data_folder import DataFolder
from headrace.project.folder import Project
from headrace.project.layout import DATA_FOLDER
from headrace.store.long_names import shortened
from headrace.store.postgres import Transaction
from headrace.store.rows import NEEDS_OPERATOR, OWN_SCOPE, RunRow, StateRow
from headrace.store.sql import SqlStore, pages, writes
from headrace.store.sqlite import Sqlite
from headrace.store.tables import TABLES, Row


async def move(project: Project) -> dict[str, int]:
    """Returns how many rows each table had.

    The old file is renamed, so that its runs cannot continue twice.
    """
    folder = DataFolder(project.root / DATA_FOLDER)
    async with AsyncExitStack() as stack:
        connections = await stack.enter_async_context(ClusterConnections.open(project))
        if not folder.database.exists():
            raise HeadraceError("not_found", f"There is no {folder.database}, so there is nothing to move.")
        folder.lock()
        stack.callback(folder.unlock)
        async with (
            databases.open_sqlite(folder.database) as source,
            connections.database.transaction() as transaction,
        ):
            await transaction.fetch("SET LOCAL idle_in_transaction_session_timeout = 0")
            await _require_unused(transaction, connections.bus)
            counts = {table.name: await _copy(source, transaction, row) for row, table in TABLES.items()}
            await _signal_partitions(connections, SqlStore(source), transaction)
        folder.database.rename(folder.database.with_suffix(".moved.db"))
    return counts


async def _require_unused(transaction: Transaction, bus: Bus) -> None:
    if await transaction.fetch(
        "(SELECT 1 FROM runs LIMIT 1) UNION ALL (SELECT 1 FROM conversations LIMIT 1)"
    ):
        raise HeadraceError("conflict", "The cluster's database has runs already. Move into an empty one.")
    if not await bus.is_alone():
        raise HeadraceError("in_use", "Servers or workers are using the cluster's database. Stop them first.")


async def _copy(source: Sqlite, target: Transaction, table: type[Row]) -> int:
    count = 0
    async for rows in pages(source, table):
        await target.run(writes(map(shortened, rows)))
        count += len(rows)
    return count


async def _signal_partitions(
    connections: ClusterConnections, source: SqlStore, transaction: Transaction
) -> None:
    versions, placement = Versions(source, compile_graph), connections.placement
    for row in await source.find(StateRow, OWN_SCOPE, "version"):
        if singleton_flows(await versions.graph(unpack(row.value))):
            await partitions.signal(transaction, SINGLETON)
    for run in await source.unfinished():
        [stored] = await source.find(RunRow, run.id)
        partition = placement.of_conversation(await versions.graph(stored.version), run.session)
        await transaction.fetch(ENQUEUE, (run.id, partition, placement.conversation_name(run.session), None))
        if run.wake_at or run.status not in NEEDS_OPERATOR:
            await partitions.signal(transaction, partition)
