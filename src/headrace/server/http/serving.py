"""Serves an agent on a port until it is told to stop."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from headrace.common.errors import HeadraceError
from headrace.runtime import DRAIN_SECONDS, Agent
from headrace.server.http.protocol import Connection, Connections
from headrace.web.request import Handler

_BACKLOG = 8192
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise HeadraceError(
            "in_use", f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        ) from None


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def told_to_stop() -> asyncio.Event:
    """It is set on SIGTERM or Ctrl+C. A second signal stops the process at once."""
    loop, stopping = asyncio.get_running_loop(), asyncio.Event()

    def stop(*_: object) -> None:
        loop.call_soon_threadsafe(stopping.set)
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)

    for number in _SIGNALS:
        signal.signal(number, stop)
    return stopping


async def serve(agent: Agent, listener: socket.socket, when_ready: Callable[[str], None]) -> None:
    """When told to stop, it stops listening and lets callers have their answers."""
    stopping = told_to_stop()
    async with answering(agent, listener):
        # What is loaded by now stays, so the collector need not look at it again.
        gc.freeze()
        when_ready(url_of(listener))
        await stopping.wait()


@asynccontextmanager
async def answering(agent: Agent, listener: socket.socket) -> AsyncIterator[None]:
    """Serve requests, and record the URL for the command line to find."""
    async with accepting(agent.asgi.handle, listener, DRAIN_SECONDS):
        agent.engine.url = agent.engine.url or url_of(listener)
        agent.data.announce(url_of(listener), agent.asgi.command_token)
        yield


@asynccontextmanager
async def accepting(handle: Handler, listener: socket.socket, grace: float) -> AsyncIterator[None]:
    """Accept connections. At the end, callers have `grace` seconds to get their answers."""
    connections = Connections(handle)
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(connections), sock=listener, backlog=_BACKLOG)
    try:
        yield
    finally:
        server.close()
        await connections.close(grace)
