"""Takes an operator's order to the lane that it concerns, and the answer back.

An order is carried out at most once: "it did not happen", said twice, would repeat an action twice.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from headrace.cluster import lanes
from headrace.cluster.links import Links
from headrace.engine.core import Engine
from headrace.engine.log import StoredRun
from headrace.engine.operator import ORDERS
from headrace.errors import HeadraceError
from headrace.store.postgres import Transaction
from headrace.values import pack, unpack

ANSWER_SECONDS = 30


async def send(links: Links, engine: Engine, name: str, arguments: Sequence[Any]) -> None:
    lane, id = await _lane_of(links, engine, arguments), engine.ids.next()
    answers: asyncio.Queue[list[str] | None] = asyncio.Queue()
    with links.bus.listen(f"answer {id}", answers.put_nowait):
        async with links.database.transaction() as transaction:
            call = await lanes.call(transaction, lane)
            request = pack((name, arguments, links.bus.address))
            await transaction.fetch("INSERT INTO orders VALUES (?, ?, ?)", (id, lane, request))
        engine.background(links.deliver(call))
        try:
            refusal = await asyncio.wait_for(answers.get(), ANSWER_SECONDS)
        except TimeoutError:
            is_withdrawn = await links.database.fetch("DELETE FROM orders WHERE id = ? RETURNING id", (id,))
            message = (
                f"No worker was free within {ANSWER_SECONDS} s, so nothing was changed. Is one running?"
                if is_withdrawn
                else "A worker took this up but has not answered. Look at what has changed before trying again."
            )
            raise HeadraceError("unavailable", message, transient=True) from None
    if refusal:
        raise HeadraceError(*refusal[:2])


async def collect(lease: lanes.Lease) -> list[tuple[Any, ...]]:
    async def take(transaction: Transaction) -> list[tuple[Any, ...]]:
        return await transaction.fetch(
            "DELETE FROM orders WHERE lane = ? RETURNING id, request", (lease.lane,)
        )

    return sorted(await lease.fenced(take))


async def carry_out(links: Links, engine: Engine, id: int, request: bytes) -> None:
    name, arguments, address = unpack(request)
    refusal = None
    try:
        await ORDERS[name](engine, *arguments)
    except HeadraceError as error:
        refusal = (error.code, error.message)
    links.bus.send(f"answer {id}", refusal, to=address)


async def _lane_of(links: Links, engine: Engine, arguments: Sequence[Any]) -> str:
    """An order begins with a run's id, or with the key of a conversation."""
    placement, run_id = links.placement, None
    if isinstance(arguments[0], str):
        flow, _, id = arguments
        usual = placement.of_conversation(engine.graph, flow, id)
    else:
        stored = await StoredRun.load(engine.store, run_id := arguments[0])
        flow, id, graph = stored.row.flow, stored.row.session, await engine.versions.graph(stored.row.version)
        usual = placement.of_conversation(graph, flow, id)
    sql = "SELECT lane FROM queue WHERE session = ? ORDER BY run = ? DESC, place LIMIT 1"
    rows = await links.database.fetch(sql, (placement.name(flow, id), run_id))
    return str(rows[0][0]) if rows else usual
