from headrace import ToolResult, tool


@tool
async def refund(order: str) -> ToolResult:
    """Refund an order."""
    return ToolResult(result="refunded", memory={"refunded": order})
