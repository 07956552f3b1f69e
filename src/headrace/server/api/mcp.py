import asyncio
from importlib import import_module

from fastapi import APIRouter, Response

from headrace.engine.backend import Backend
from headrace.server.api.common import TheAgent
from headrace.web.asgi import Receive, Scope, Send

router = APIRouter(tags=["mcp"])


class Exchange(Response):
    """The SDK reads the request and writes the answer."""

    def __init__(self, engine: Backend) -> None:
        super().__init__()
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        serving = await asyncio.to_thread(import_module, "headrace.server.mcp")  # Slow, the first time.
        await serving.handle(self._engine, scope, receive, send)


@router.post("/mcp")
async def speak_mcp(agent: TheAgent) -> Response:
    """MCP over streamable HTTP. Its tools are the flows under `mcp` in headrace.yaml."""
    return Exchange(agent.engine)
