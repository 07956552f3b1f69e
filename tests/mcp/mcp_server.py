"""A real MCP server, over stdio or, given a port, HTTP. It writes each call to calls.txt."""

import os
import sys
import time
from pathlib import Path

from mcp.server.mcpserver import Image, MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("Shop")


def note(call):
    with Path("calls.txt").open("a") as calls:
        print(call, file=calls)


@server.tool()
def refund(order: str, amount: int) -> dict[str, int]:
    """Refund an order."""
    note(f"refund {order} {amount}")
    if amount < 0:
        raise ToolError("the amount is negative")
    return {"paid": amount, "pid": os.getpid()}


@server.tool()
def environment() -> str:
    return f"{os.environ.get('SHOP_TOKEN')} {os.environ.get('HEADRACE_MASTER_KEY')}"


@server.tool()
def picture() -> Image:
    return Image(data=b"\xff\x00", format="png")


@server.tool()
async def hang() -> None:
    note("hang")
    time.sleep(60)  # It blocks the whole server, as a deadlock would.


@server.tool()
def die() -> None:
    note("die")
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
