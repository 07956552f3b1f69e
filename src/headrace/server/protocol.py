"""One HTTP/1.1 connection, as ASGI. llhttp does the parsing.

Uvicorn's protocol costs about 20 µs more a request, which is a third of a whole durable run.
This one is smaller because it reads each body whole, as the application would anyway.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, MutableMapping
from email.utils import formatdate
from http import HTTPStatus
from typing import Any, cast
from urllib.parse import unquote

import httptools

from headrace import limits
from headrace.server.asgi import Receive, Scope, Send, too_large
from headrace.values import to_json

log = logging.getLogger("headrace")
Application = Callable[[Scope, Receive, Send], Awaitable[None]]
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_STATUS_LINES = {code: f"HTTP/1.1 {code} {_REASONS.get(code, '')}\r\n".encode() for code in range(100, 600)}
_ASGI = {"version": "3.0", "spec_version": "2.3"}
_CHUNKED = b"transfer-encoding: chunked\r\n"
_CLOSE = b"connection: close\r\n"
_HEAD_BYTES = 64 * 1024
_IDLE_SECONDS = 75
_TICK_SECONDS = 1.0


class Connections:
    """What all of a server's connections share."""

    def __init__(self, application: Application) -> None:
        self.application = application
        self.open: set[Connection] = set()
        self._tick()

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self.date = f"date: {formatdate(usegmt=True)}".encode()
        for connection in list(self.open):
            connection.idle_seconds += not connection.is_answering
            if connection.idle_seconds > _IDLE_SECONDS:
                connection.close_when_answered()

    async def close(self, grace: float) -> None:
        self._next_tick.cancel()
        for connection in self.open:
            connection.close_when_answered()
        if tasks := [connection.task for connection in self.open]:
            for late in (await asyncio.wait(tasks, timeout=grace))[1]:
                late.cancel()


class Connection(asyncio.Protocol):
    def __init__(self, shared: Connections) -> None:
        self._shared = shared
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpRequestParser(self)
        self.idle_seconds = 0
        self.is_answering = False
        self._is_open = self._keeps_alive = True
        self._is_writable, self._closes_after_queue = True, False
        self._waiting: list[asyncio.Future[None]] = []
        self._requests: deque[tuple[Scope, bytes, bool]] = deque()
        # Of the request that is arriving:
        self._target, self._size, self._is_in_head = b"", 0, True
        self._headers: list[tuple[bytes, bytes]] = []
        self._chunks: list[bytes] = []
        # Of the one that is being answered:
        self._body: bytes | None = None
        self._head = b""
        self._is_mid_response = self._has_ended = self._is_chunked = self._omits_body = False

    def close_when_answered(self) -> None:
        self._keeps_alive = False
        if not self.is_answering:
            self._transport.close()

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        server, client = (transport.get_extra_info(side) or ("", 0) for side in ("sockname", "peername"))
        self._scope = {
            "type": "http",
            "asgi": _ASGI,
            "scheme": "http",
            "server": server[:2],
            "client": client[:2],
        }
        self._shared.open.add(self)
        self.task = self._loop.create_task(self._answer_in_order())

    def connection_lost(self, error: Exception | None) -> None:
        self._is_open = False
        self._wake()

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            self._refuse(400, "The request is not valid HTTP/1.1.")
        if self._is_in_head and self._size > _HEAD_BYTES:
            self._refuse(431, f"The headers are larger than {_HEAD_BYTES // 1024} KiB.")

    def eof_received(self) -> bool:
        """A client may close its own side and still read. One that leaves a stream has hung up."""
        if self.is_answering and not self._is_mid_response:
            self._closes_after_queue = True
            return True
        return False

    def pause_writing(self) -> None:
        self._is_writable = False

    def resume_writing(self) -> None:
        self._is_writable = True
        self._wake()

    # The parser calls these.

    def on_url(self, part: bytes) -> None:
        self._target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._is_in_head:
            name = name.lower()
            self._headers.append((name, value.lower() if name == b"expect" else value.rstrip()))

    def on_headers_complete(self) -> None:
        self._is_in_head, self._size = False, 0
        if (b"expect", b"100-continue") in self._headers and not self.is_answering:
            if int(dict(self._headers).get(b"content-length", 0)) > limits.BODY_BYTES:
                self._refuse(413, too_large().message)
            else:
                self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def on_body(self, chunk: bytes) -> None:
        self.idle_seconds = 0
        self._chunks.append(chunk)
        if (
            self._size > 2 * limits.BODY_BYTES
        ):  # Up to here it is read, so that its sender gets to hear the refusal.
            self._refuse(413, too_large().message)

    def on_message_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        raw_path, _, query = self._target.partition(b"?")
        if raw_path[:1] != b"/":  # A proxy may send the whole URL.
            raw_path = httptools.parse_url(raw_path).path or b"/"
        scope = self._scope | {
            "http_version": parser.get_http_version(),
            "method": parser.get_method().decode(),
            "path": unquote(raw_path) if b"%" in raw_path else raw_path.decode(),
            "raw_path": raw_path,
            "query_string": query,
            "headers": self._headers,
        }
        self._requests.append((scope, b"".join(self._chunks), parser.should_keep_alive()))
        self._target, self._headers, self._chunks, self._size, self._is_in_head = b"", [], [], 0, True
        if self.is_answering:
            self._transport.pause_reading()
        self.is_answering = True
        self._wake()

    def _decline_upgrade(self, rest: bytes) -> None:
        """The parser stops before the body of such a request, so it is read again without the offer."""
        method, headers = self._parser.get_method(), [each for each in self._headers if each[0] != b"upgrade"]
        if method == b"CONNECT":
            self._refuse(400, "This server is not a proxy.")
            return
        head = b"%b %b HTTP/1.1\r\n%b\r\n" % (
            method,
            self._target,
            b"".join(b"%b: %b\r\n" % each for each in headers),
        )
        self._parser, self._target, self._headers, self._is_in_head = (
            httptools.HttpRequestParser(self),
            b"",
            [],
            True,
        )
        self.data_received(head + rest)

    def _refuse(self, status: int, cause: str) -> None:
        if (
            self.is_answering and status != 500
        ):  # What came before it was whole, and is still owed its answer.
            self._closes_after_queue = True
            self._transport.pause_reading()
        elif not self._transport.is_closing():
            if not self.is_answering:
                head = b"%b%bcontent-type: application/json\r\n\r\n" % (_STATUS_LINES[status], _CLOSE)
                self._transport.write(head + to_json({"error": cause}))
            self._transport.close()

    # The application's side.

    async def _answer_in_order(self) -> None:
        try:
            while self._requests or self._is_open:
                if not self._requests:
                    await self._change()
                    continue
                scope, self._body, wants_more = self._requests.popleft()
                self._keeps_alive &= wants_more and scope["http_version"] == "1.1"
                self._has_ended = False
                self._omits_body = scope["method"] == "HEAD"
                try:
                    await self._shared.application(scope, self._receive, self._send)
                except Exception:
                    log.exception("%s %r could not be answered.", scope["method"], scope["path"])
                self.is_answering, self.idle_seconds = self._is_mid_response, 0
                if not self._has_ended:
                    self._refuse(500, "The server failed. Its log says why.")
                if (
                    not self._has_ended
                    or not self._keeps_alive
                    or (self._closes_after_queue and not self._requests)
                ):
                    return
                if self._requests:
                    self.is_answering = True
                elif not self._transport.is_reading():
                    self._transport.resume_reading()
        finally:
            self._transport.close()
            self._shared.open.discard(self)

    async def _receive(self) -> MutableMapping[str, Any]:
        if self._body is not None:
            body, self._body = self._body, None
            return {"type": "http.request", "body": body}
        while self._is_open and not self._has_ended:
            await self._change()
        return {"type": "http.disconnect"}

    async def _send(self, message: MutableMapping[str, Any]) -> None:
        if message["type"] == "http.response.start":
            self._prepare_head(message["status"], message.get("headers", ()))
            return
        while self._is_open and not self._is_writable:
            await self._change()
        body, self._has_ended = (
            b"" if self._omits_body else message.get("body", b""),
            not message.get("more_body"),
        )
        if self._is_chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + b"0\r\n\r\n" * self._has_ended
        if not self._transport.is_closing():
            self._transport.write(self._head + body)
        self._head, self._is_mid_response = b"", not self._has_ended
        if self._has_ended and self._waiting:
            self._wake()

    def _prepare_head(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        """It leaves in one packet with the start of the body."""
        fields = b"\r\n".join([self._shared.date, *map(b": ".join, headers)])
        if not fields.count(b"\n") == fields.count(b"\r") == len(headers):
            raise ValueError("A header holds a line break.")
        self._omits_body |= status in (204, 304)
        self._is_chunked = b"\ncontent-length:" not in fields and not self._omits_body and self._keeps_alive
        ending = _CHUNKED if self._is_chunked else b"" if self._keeps_alive else _CLOSE
        self._head = b"%b%b\r\n%b\r\n" % (_STATUS_LINES[status], fields, ending)

    def _change(self) -> Awaitable[None]:
        future = self._loop.create_future()
        self._waiting.append(future)
        return future

    def _wake(self) -> None:
        while self._waiting:
            if not (future := self._waiting.pop()).done():
                future.set_result(None)
