"""Serves an agent on a port until it is told to stop."""

import gc
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address

import uvicorn

from headrace.agent import DRAIN_SECONDS, Agent
from headrace.errors import HeadraceError

_BACKLOG = 8192


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address[:2], family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        raise HeadraceError(
            "in_use", f"Cannot listen on {host}:{port} ({error}). Choose another --port."
        ) from None


def is_public(host: str) -> bool:
    try:
        return not ip_address(host).is_loopback
    except ValueError:
        return host != "localhost"


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


async def serve(agent: Agent, listener: socket.socket) -> None:
    """On SIGTERM or Ctrl+C, stop listening and let callers have their answers. A second one stops at once."""
    config = uvicorn.Config(
        agent.asgi,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        proxy_headers=False,
        backlog=_BACKLOG,
        timeout_graceful_shutdown=DRAIN_SECONDS,
    )
    server = _Server(config)
    # Ended runs are freed at once, so the collector finds little, and its default pace would cost a third of the time.
    gc.freeze()
    gc.set_threshold(20_000, 20, 20)
    agent.data.announce(url_of(listener), agent.asgi.command_token)
    await server.serve([listener])
    if server.force_exit:
        agent.drain_seconds = 0


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Uvicorn raises the signal again as it returns, which would end the process before runs have drained."""
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self.handle_exit)
        yield
