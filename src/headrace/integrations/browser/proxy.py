"""The only way out of a browser window: a SOCKS5 proxy that vets the very address it connects to.

Playwright's own interception would not do. It misses redirects and WebSockets, and Chromium would look the
name up again after we had.
"""

import asyncio
from collections.abc import Callable
from contextlib import closing, suppress

from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.integrations.browser.hosts import Hosts
from headrace.integrations.http.policy import Policy

_NO_AUTHENTICATION = b"\x05\x00"
_CONNECT_TO_A_NAME = b"\x05\x01\x00\x03"
_GRANTED, _REFUSED = (bytes([5, code, 0, 1, *bytes(6)]) for code in (0, 2))
_PORTAL_CHECK = ("connectivitycheck.gstatic.com", 80)
"""Chromium calls it by itself after a certificate error or a slow handshake, and has no switch for that."""
_CONNECT_SECONDS = 10
_FAILURES_KEPT = 5
_SHORTEST_ANSWER = 32
"""Longer than the alert with which TLS hangs up."""
_UNTIL_REQUESTS_ARE_KNOWN = 0.25
"""Playwright's word of a request can come after the request itself."""

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Proxy:
    def __init__(self, allowed: Hosts | None, policy: Policy) -> None:
        self.lost_a_submission: Callable[[str, int], bool] = lambda host, port: False
        """Asked when a site hangs up without an answer. Chromium would quietly send even a POST again."""
        self._allowed = allowed
        self._policy = policy
        self._failures: dict[str, None] = {}
        self._tunnels = Tasks()
        self._server: asyncio.Server | None = None

    async def start(self) -> str:
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        return f"socks5://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"

    def take_failures(self) -> list[str]:
        """Why connections were not made since the last call. The page only learns that they failed."""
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
                await asyncio.sleep(_UNTIL_REQUESTS_ARE_KNOWN)
                if self.lost_a_submission(host, port):
                    self._shut()

    async def _connect(self, host: str, port: int) -> Stream:
        if self._allowed and not self._allowed.has(host, port):
            raise HeadraceError("address_refused", f"{host}:{port} is not in this task's allowedHosts.")
        for address in await self._policy.resolve(host, port):
            with suppress(OSError):
                return await asyncio.wait_for(asyncio.open_connection(address, port), _CONNECT_SECONDS)
        raise HeadraceError("connection_failed", f"{host}:{port} cannot be reached.")


class _Exchange:
    """Relays both ways, and knows whether the browser had the last word."""

    def __init__(self) -> None:
        self._answered: int | None = None

    @property
    def is_unanswered(self) -> bool:
        return self._answered is not None and self._answered < _SHORTEST_ANSWER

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
