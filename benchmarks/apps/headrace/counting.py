from headrace import tool


@tool
async def add_one(count: int) -> dict[str, int]:
    """It is not marked idempotent, so each call is synced to disk before it starts."""
    return {"count": count + 1}
