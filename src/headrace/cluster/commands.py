"""Sends an operator's command to the partition that it concerns, and returns the answer.

A command is executed at most once. Resolving an effect twice as "did not happen" would repeat its action
twice.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headrace.cluster import partitions
from headrace.cluster.connections import ClusterConnections
from headrace.cluster.placement import SINGLETON
from headrace.common.errors import HeadraceError
from headrace.common.values import pack, unpack
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.engine.log import StoredRun
from headrace.engine.operator import COMMANDS
from headrace.store.rows import ConversationKey

ANSWER_SECONDS = 30
_REMOVE = "DELETE FROM orders WHERE id = ?"


async def send(connections: ClusterConnections, engine: Backend, name: str, arguments: Sequence[Any]) -> Any:
    (partition, session), id = await _locate(connections, engine, arguments), engine.ids.next()
    answers: asyncio.Queue[list[Any]] = asyncio.Queue()
    with connections.bus.listen(f"answer {id}", answers.put_nowait):
        async with connections.database.transaction() as transaction:
            if session and (in_use := await partitions.partitions_in_use(transaction, session)):
                partition = next((each for each, run in in_use if run == arguments[0]), in_use[-1][0])
            signal = await partitions.signal(transaction, partition)
            request = pack((name, arguments, connections.bus.address))
            await transaction.fetch(
                "INSERT INTO orders VALUES (?, ?, ?, ?)", (id, partition, session, request)
            )
        engine.background(connections.deliver(signal))
        try:
            value, failure = await asyncio.wait_for(answers.get(), ANSWER_SECONDS)
        except TimeoutError:
            is_withdrawn = await connections.database.fetch(f"{_REMOVE} AND NOT is_taken RETURNING id", (id,))
            message = (
                f"No worker was free within {ANSWER_SECONDS} s, so nothing was changed. Is one running?"
                if is_withdrawn
                else "A worker started this but has not answered. Check what has changed before trying again."
            )
            raise HeadraceError("unavailable", message, transient=True) from None
    if failure:
        raise HeadraceError(*failure)
    return value


async def collect(lease: partitions.Lease) -> list[tuple[Any, ...]]:
    """Claim a partition's new commands.

    A command's row stays while it executes, which keeps its session's new runs in the same partition.
    """
    sql = "UPDATE orders SET is_taken = true WHERE lane = ? AND NOT is_taken RETURNING id, request"
    return sorted(await lease.fenced(lambda transaction: transaction.fetch(sql, (lease.partition,))))


async def execute(connections: ClusterConnections, engine: Engine, id: int, request: bytes) -> None:
    name, arguments, address = unpack(request)
    value = failure = None
    try:
        value = await COMMANDS[name](engine, *arguments)
    except HeadraceError as error:
        failure = (error.code, error.message)
    connections.bus.send(f"answer {id}", (value, failure), to=address)
    with suppress(HeadraceError):
        await connections.database.fetch(_REMOVE, (id,))


async def _locate(
    connections: ClusterConnections, engine: Backend, arguments: Sequence[Any]
) -> tuple[str, str | None]:
    """The default partition and the session name of a command.

    The arguments either begin with a run's id, or are a conversation's key. Other commands go to the
    singleton.
    """
    if not arguments or isinstance(arguments[0], list):
        return SINGLETON, None
    if isinstance(arguments[0], str):
        graph, key = engine.graph, ConversationKey(*arguments)
    else:
        row = (await StoredRun.load(engine.store, arguments[0])).row
        graph, key = await engine.versions.graph(row.version), row.session_key
    return connections.placement.of_conversation(graph, key), connections.placement.conversation_name(key)
