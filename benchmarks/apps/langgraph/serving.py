"""Puts graphs behind webhooks, with the SQLite checkpointer at its defaults."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any
from uuid import uuid4

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

Webhooks = dict[str, Callable[[Any], Awaitable[Any]]]


def thread(id: str | None = None) -> RunnableConfig:
    return {"configurable": {"thread_id": id or str(uuid4())}, "recursion_limit": 1000}


def serve(build: Callable[[AsyncSqliteSaver], Webhooks]) -> Starlette:
    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[dict[str, Webhooks]]:
        async with AsyncSqliteSaver.from_conn_string("checkpoints.db") as checkpointer:
            await checkpointer.setup()
            yield {"webhooks": build(checkpointer)}

    async def call(request: Request) -> JSONResponse:
        webhook = request.state.webhooks[request.path_params["path"]]
        return JSONResponse(await webhook(await request.json()))

    routes = [Route("/webhook/{path}", call, methods=["POST"]), Route("/healthz", JSONResponse({}))]
    return Starlette(routes=routes, lifespan=lifespan)
