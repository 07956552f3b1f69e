from typing_extensions import TypedDict

from headrace.server.api.common import Json, TheAgent, api_router

router = api_router("tokens")


class ScopedTokens(TypedDict):
    mcp: str
    metrics: str


@router.get("/scoped-tokens")
async def get_scoped_tokens(agent: TheAgent) -> Json[ScopedTokens]:
    """`mcp` is valid only for /api/mcp, and `metrics` for /metrics. Both change with the server's own token."""
    tokens = agent.asgi.tokens.scoped
    return Json({"mcp": tokens["mcp"], "metrics": tokens["metrics"]}, headers={"cache-control": "no-store"})
