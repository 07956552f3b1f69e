from fastapi import APIRouter

from headrace.server.api.common import Json, TheAgent

router = APIRouter(tags=["tokens"])


@router.get("/scoped-tokens")
async def get_scoped_tokens(agent: TheAgent) -> Json:
    """`mcp` opens only /api/mcp, and `metrics` only /metrics. Both change when the server's own token does."""
    return Json(agent.asgi.tokens.scoped, headers={"cache-control": "no-store"})
