"""Serves the editor's files."""

from headrace.errors import HeadraceError
from headrace.server.asgi import Request


async def serve_page(request: Request) -> None:
    raise HeadraceError("not_found", f"There is nothing at {request.path:.200}.")
