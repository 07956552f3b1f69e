import asyncio
from importlib import import_module

from fastapi import Response

from headrace.engine.backend import Backend
from headrace.server.api.common import TheAgent, api_router
from headrace.web.asgi import Receive, Scope, Send

router = api_router("mcp")
_ERROR = {
    "description": "A JSON-RPC error, or an error of the API",
    "content": {"application/json": {"schema": {}}},
}


class McpResponse(Response):
    """The SDK reads the request and writes the answer."""

    def __init__(self, engine: Backend) -> None:
        super().__init__()
        self._engine = engine

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        serving = await asyncio.to_thread(import_module, "headrace.server.mcp")  # Slow, the first time.
        await serving.handle(self._engine, scope, receive, send)


@router.post("/mcp", responses={"default": _ERROR})
async def speak_mcp(agent: TheAgent) -> Response:
    """MCP over streamable HTTP. Its tools are the flows under `mcp` in headrace.yaml."""
    return McpResponse(agent.engine)
