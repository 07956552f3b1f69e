"""A SOCKS5 proxy that carries all traffic of a browser window, and checks the exact address that it connects to.

Playwright's request interception is not enough. It misses redirects and WebSockets, and Chromium would resolve
the host name again after the check.
"""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.integrations.browser.hosts import Hosts
from headrace.integrations.http.policy import AddressPolicy

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECT_TO_A_NAME = b"\x05\x01\x00\x03"
_GRANTED, _REFUSED = (bytes([5, code, 0, 1, *bytes(6)]) for code in (0, 2))
_PORTAL_CHECK = ("connectivitycheck.gstatic.com", 80)
"""Chromium contacts this host after a certificate error or a slow handshake, and no flag turns that off."""
_CONNECT_SECONDS = 10
_FAILURES_KEPT = 5
_MIN_RESPONSE_BYTES = 32
"""A response has at least this many bytes. The alert with which TLS closes a connection is shorter."""
_REQUEST_EVENT_SECONDS = 0.25
"""Playwright may report a request after the proxy has relayed it, so the proxy waits this long for the report."""

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    def __init__(self, allowed: Hosts | None, policy: AddressPolicy) -> None:
        self.on_unanswered: Callable[[str, int], bool] = lambda host, port: False
        """Called when a site closes the connection without a response. If it returns true, the proxy shuts down,
        because Chromium would silently send the request again, even a POST.
        """
        self._allowed = allowed
        self._policy = policy
        self._failures: dict[str, None] = {}
        self._tunnels = Tasks()
        self._server: asyncio.Server | None = None

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def take_failures(self) -> list[str]:
        """Return the reasons why connections failed since the last call. The page itself is not told the reasons."""
        failures, self._failures = self._failures, {}
        return list(failures)

    async def close(self) -> None:
        self._shut()
        await asyncio.gather(*self._tunnels, return_exceptions=True)

    def _shut(self) -> None:
        if self._server:
            self._server.close()
        self._tunnels.cancel()

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        tunnel = self._tunnels.spawn(self._tunnel(reader, writer))
        tunnel.add_done_callback(lambda _: writer.close())

    async def _tunnel(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(OSError, asyncio.IncompleteReadError):
            await reader.readexactly((await reader.readexactly(2))[1])
            writer.write(_NO_AUTHENTICATION)
            if await reader.readexactly(4) != _CONNECT_TO_A_NAME:  # Chromium sends addresses as names too.
                return
            host = (await reader.readexactly((await reader.readexactly(1))[0])).decode("latin-1")
            port = int.from_bytes(await reader.readexactly(2))
            if (host, port) == _PORTAL_CHECK:
                writer.write(_REFUSED)
                return
            try:
                from_site, to_site = await self._connect(host, port)
            except HeadraceError as error:
                if len(self._failures) < _FAILURES_KEPT:
                    self._failures[error.message] = None
                writer.write(_REFUSED)
                return
            writer.write(_GRANTED)
            exchange = _Exchange()
            with closing(to_site):
                async with asyncio.TaskGroup() as relays:
                    asking = relays.create_task(exchange.relay(reader, to_site, is_answer=False))
                    await exchange.relay(from_site, writer, is_answer=True)
                    asking.cancel()
            if exchange.is_unanswered:
                await asyncio.sleep(_REQUEST_EVENT_SECONDS)
                if self.on_unanswered(host, port):
                    self._shut()

    async def _connect(self, host: str, port: int) -> Stream:
        if self._allowed and not self._allowed.has(host, port):
            raise HeadraceError("address_refused", f"{host}:{port} is not in this task's allowedHosts.")
        for address in await self._policy.resolve(host, port):
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        raise HeadraceError("connection_failed", f"{host}:{port} cannot be reached.")


class _Exchange:
    """Relays one connection in both directions, and tracks whether the browser's last request got a response."""

    def __init__(self) -> None:
        self._answered: int | None = None

    @property
    def is_unanswered(self) -> bool:
        return self._answered is not None and self._answered < _MIN_RESPONSE_BYTES

    async def relay(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, *, is_answer: bool
    ) -> None:
        with suppress(OSError):
            while (chunk := await reader.read(65536)) and not writer.is_closing():
                self._answered = (self._answered or 0) + len(chunk) if is_answer else 0
                writer.write(chunk)
                await writer.drain()
        if not is_answer:
            self._answered = None
            writer.close()
