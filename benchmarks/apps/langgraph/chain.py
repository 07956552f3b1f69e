from functools import partial
from typing import Any, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from serving import Webhooks, serve, thread


class Count(TypedDict):
    count: int


async def add_one(state: Count) -> Count:
    return {"count": state["count"] + 1}


def webhooks(checkpointer: AsyncSqliteSaver) -> Webhooks:
    steps = [(f"step{number}", add_one) for number in range(100)]
    chain = StateGraph(Count).add_sequence(steps).add_edge(START, "step0")

    async def empty(body: Any) -> Any:
        return body

    async def run(graph: Any, body: Any, **options: Any) -> Any:
        return await graph.ainvoke(body, thread(), **options)

    return {
        "empty": empty,
        "field": partial(run, chain.compile()),
        "effect": partial(run, chain.compile(checkpointer), durability="sync"),
    }


app = serve(webhooks)
