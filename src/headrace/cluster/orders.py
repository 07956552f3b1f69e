"""Takes an operator's order to the lane that it concerns, and the answer back.

An order is carried out at most once: "it did not happen", said twice, would repeat an action twice.
"""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from headrace.cluster import lanes
from headrace.cluster.links import Links
from headrace.cluster.placement import OWNER
from headrace.engine.core import Engine
from headrace.engine.log import StoredRun
from headrace.engine.operator import ORDERS
from headrace.engine.store import ConversationKey
from headrace.errors import HeadraceError
from headrace.values import pack, unpack

ANSWER_SECONDS = 30
_REMOVE = "DELETE FROM orders WHERE id = ?"


async def send(links: Links, engine: Engine, name: str, arguments: Sequence[Any]) -> Any:
    (lane, session), id = await _whereabouts(links, engine, arguments), engine.ids.next()
    answers: asyncio.Queue[list[Any]] = asyncio.Queue()
    with links.bus.listen(f"answer {id}", answers.put_nowait):
        async with links.database.transaction() as transaction:
            if session and (in_use := await lanes.lanes_in_use(transaction, session)):
                lane = next((each for each, run in in_use if run == arguments[0]), in_use[-1][0])
            call = await lanes.call(transaction, lane)
            request = pack((name, arguments, links.bus.address))
            await transaction.fetch("INSERT INTO orders VALUES (?, ?, ?, ?)", (id, lane, session, request))
        engine.background(links.deliver(call))
        try:
            value, refusal = await asyncio.wait_for(answers.get(), ANSWER_SECONDS)
        except TimeoutError:
            is_withdrawn = await links.database.fetch(f"{_REMOVE} AND NOT is_taken RETURNING id", (id,))
            message = (
                f"No worker was free within {ANSWER_SECONDS} s, so nothing was changed. Is one running?"
                if is_withdrawn
                else "A worker took this up but has not answered. Look at what has changed before trying again."
            )
            raise HeadraceError("unavailable", message, transient=True) from None
    if refusal:
        raise HeadraceError(*refusal)
    return value


async def collect(lease: lanes.Lease) -> list[tuple[Any, ...]]:
    """An order's row stays while it is carried out, which keeps its session's new runs in the same lane."""
    sql = "UPDATE orders SET is_taken = true WHERE lane = ? AND NOT is_taken RETURNING id, request"
    return sorted(await lease.fenced(lambda transaction: transaction.fetch(sql, (lease.lane,))))


async def carry_out(links: Links, engine: Engine, id: int, request: bytes) -> None:
    name, arguments, address = unpack(request)
    value = refusal = None
    try:
        value = await ORDERS[name](engine, *arguments)
    except HeadraceError as error:
        refusal = (error.code, error.message)
    links.bus.send(f"answer {id}", (value, refusal), to=address)
    with suppress(HeadraceError):
        await links.database.fetch(_REMOVE, (id,))


async def _whereabouts(links: Links, engine: Engine, arguments: Sequence[Any]) -> tuple[str, str | None]:
    """The usual lane and the session, if the arguments begin with a run's id or are a conversation's key."""
    if not arguments or isinstance(arguments[0], list):
        return OWNER, None
    if isinstance(arguments[0], str):
        graph, key = engine.graph, ConversationKey(*arguments)
    else:
        row = (await StoredRun.load(engine.store, arguments[0])).row
        graph, key = await engine.versions.graph(row.version), row.session_key
    return links.placement.of_conversation(graph, key), links.placement.conversation_name(key)
