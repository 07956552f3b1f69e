from typing import Any, Literal, TypedDict

from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph
from serving import Webhooks, serve, thread


class Order(TypedDict, total=False):
    body: dict[str, Any]
    order: str
    lane: str


async def note(state: Order) -> Order:
    return {"order": state["body"]["order"]}


async def branch(state: Order) -> Literal["review", "direct"]:
    return "review" if state["body"]["amount"] > 100 else "direct"


async def review(state: Order) -> Order:
    return {"lane": "review"}


async def direct(state: Order) -> Order:
    return {"lane": "direct"}


def webhooks(checkpointer: AsyncSqliteSaver) -> Webhooks:
    builder = StateGraph(Order).add_node(note).add_node(review).add_node(direct)
    graph = builder.add_edge(START, "note").add_conditional_edges("note", branch).compile(checkpointer)

    async def orders(body: Any) -> Any:
        state = await graph.ainvoke({"body": body}, thread())
        return {"order": state["order"], "lane": state["lane"]}

    return {"orders": orders}


app = serve(webhooks)
