"""A stand-in for a shop. Put calls to your own systems in its place."""

from headrace import Context, ToolResult, tool

COMMANDS = {
    "A-1001": {"orderStatus": "delivered", "orderTotal": 40, "customerTier": "standard"},
    "A-1002": {"orderStatus": "shipped", "orderTotal": 250, "customerTier": "premium"},
}


@tool(name="lookupOrder", idempotent=True)
def lookup_order(orderId: str) -> ToolResult:
    """Find an order by its number, such as A-1001."""
    number = orderId.strip().upper()
    if number not in COMMANDS:
        raise LookupError(f"there is no order {number}")
    return ToolResult(result=COMMANDS[number], memory={"orderId": number, **COMMANDS[number]})


# However often it is asked for, an order is refunded once. Above 100, staff decide first.
@tool(name="refundOrder", once_key="{{orderId}}", approval={"when": "amount > 100", "expires": "3d"})
def refund_order(ctx: Context, orderId: str, amount: float) -> dict[str, object]:
    """Pay an order's total back."""
    return {"orderId": orderId, "amount": amount, "reference": f"R-{ctx.idempotency_key[:8]}"}
