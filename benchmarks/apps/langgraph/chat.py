import os
from typing import Any

from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from serving import Webhooks, serve, thread

KEPT_MESSAGES = 2 * int(os.environ.get("WINDOW", 10))
model = ChatOpenAI(
    model=os.environ.get("MODEL", "instant"), base_url=f"{os.environ['MOCK_URL']}/v1", api_key="unused"
)


async def agent(state: MessagesState) -> dict[str, Any]:
    """Messages that leave the window are deleted, or every checkpoint would hold them all."""
    reply = await model.ainvoke([SystemMessage("Be brief."), *state["messages"]])
    old = [*state["messages"], reply][:-KEPT_MESSAGES]
    return {"messages": [*(RemoveMessage(message.id) for message in old), reply]}


def webhooks(checkpointer: AsyncSqliteSaver) -> Webhooks:
    graph = StateGraph(MessagesState).add_node(agent).add_edge(START, "agent").compile(checkpointer)

    async def chat(body: Any) -> Any:
        state = await graph.ainvoke({"messages": [HumanMessage(body["message"])]}, thread(body["user_id"]))
        return {"answer": state["messages"][-1].content}

    async def fill(body: Any) -> Any:
        await graph.aupdate_state(thread(body["user_id"]), {"messages": body["messages"]}, as_node="agent")

    return {"chat": chat, "fill": fill}


app = serve(webhooks)
