import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict
from urllib.request import urlopen

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from serving import Webhooks, serve, thread


class Order(TypedDict):
    order: int


def act(path: str) -> None:
    urlopen(f"{os.environ['MOCK_URL']}/act/{path}", data=b"").close()


def charge(state: Order) -> None:
    act(f"charge/{state['order']}?held=1")


async def pack(_: Order) -> None:
    await asyncio.sleep(3)


def ship(state: Order) -> None:
    act(f"ship/{state['order']}")


def webhooks(checkpointer: AsyncSqliteSaver) -> Webhooks:
    graph = (
        StateGraph(Order).add_sequence([charge, pack, ship]).add_edge(START, "charge").compile(checkpointer)
    )
    runs = []
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(20))

    async def shipping(body: Any) -> Any:
        runs.append(asyncio.create_task(graph.ainvoke(body, thread(), durability="sync")))
        return {"status": "accepted"}

    return {"shipping": shipping}


app = serve(webhooks)
