"""A stand-in for a shop. Put calls to your own systems in its place, and check that the order is `ctx.customer`'s."""

from headrace import Context, ToolResult, tool

ORDERS = {
    "A-1001": {"orderStatus": "delivered", "orderTotal": 40},
    "A-1002": {"orderStatus": "shipped", "orderTotal": 250},
}


@tool(name="lookupOrder", idempotent=True)
def lookup_order(orderId: str) -> ToolResult:
    """Find an order by its number, such as A-1001."""
    number = f"A-{orderId[-4:]}"
    if number not in ORDERS:
        raise LookupError(f"there is no order {number}")
    return ToolResult(result=ORDERS[number], memory={"orderId": number, **ORDERS[number]})


# However often it is asked for, an order is refunded once. Above 100, staff decide first.
@tool(name="refundOrder", once_key="{{orderId}}", approval={"when": "amount > 100", "expires": "3d"})
def refund_order(ctx: Context, orderId: str, amount: float) -> dict[str, object]:
    """Pay an order's total back."""
    return {"orderId": orderId, "amount": amount, "reference": f"R-{ctx.idempotency_key[:8]}"}
