"""Answers the requests of HTTP/1.1 connections, in order.

Uvicorn and ASGI would cost nearly as much as a whole durable run. Here a request that waits
for nothing but its commit needs no task.
"""

import asyncio
import logging
from collections.abc import Coroutine
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, cast

from headrace.bodies import WITHOUT_BODY
from headrace.errors import HeadraceError
from headrace.server.reader import Reader
from headrace.server.request import (
    JSON,
    ON_EVERY_ANSWER,
    Handler,
    Headers,
    Request,
    describe,
    header_lines,
)
from headrace.tasks import Tasks
from headrace.values import to_json

log = logging.getLogger("headrace")
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_FAILED = {"error": "The server failed. Its log says why."}
_IDLE_SECONDS = 75
_UNREAD_SECONDS = 600
"""Closing waits until the answer has been read, which may be never."""
_TICK_SECONDS = 1.0


class Connections:
    """What all of a server's connections share."""

    def __init__(self, handle: Handler) -> None:
        self.handle = handle
        self.open: set[Connection] = set()
        self.tasks = Tasks()
        self._due: list[Connection] = []
        self._tick()

    def give_turn(self, connection: "Connection") -> None:
        """Answers are written in one burst, and requests handled in another. Mixed, both take longer."""
        if not self._due:
            asyncio.get_running_loop().call_soon(self._take_turns)
        self._due.append(connection)

    def _take_turns(self) -> None:
        due, self._due = self._due, []
        for connection in due:
            if connection.answer:
                connection.send_answer()
        for connection in due:
            connection.take_next()

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self.date = f"date: {formatdate(usegmt=True)}\r\n".encode()
        for connection in list(self.open):
            connection.idle_seconds += connection.request is None
            if connection.idle_seconds > _UNREAD_SECONDS:
                connection.transport.abort()
            elif connection.idle_seconds > _IDLE_SECONDS:
                connection.close_when_answered()

    async def close(self, grace: float) -> None:
        self._next_tick.cancel()
        for connection in self.open:
            connection.close_when_answered()
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                while self.open or self.tasks:
                    await asyncio.sleep(0.002)
        for late in self.open:
            late.transport.abort()
        self.tasks.cancel()


class Connection(asyncio.Protocol):
    def __init__(self, shared: Connections) -> None:
        self._shared = shared
        self.idle_seconds = 0
        self._is_open = self._keeps_alive = self._is_writable = True
        self._is_paused = self._closes_after_queue = False
        self._changed = asyncio.Event()
        # Of the request that is being answered:
        self.request: Request | None = None
        self.answer = b""
        """It is whole, and waits for this connection's turn."""
        self._omits_body = self._is_mid_answer = self._is_chunked = self._is_watched = False

    def close_when_answered(self) -> None:
        self._keeps_alive = False
        if not self._is_busy:
            self.transport.close()

    @property
    def _is_busy(self) -> bool:
        return bool(self.request or self._queue)

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        listening_on = (transport.get_extra_info("sockname") or ("",))[0]
        self._reader = Reader(self, listening_on, self._ask_for_body)
        self._queue = self._reader.requests
        self._shared.open.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._is_open = False
        self._shared.open.discard(self)
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        try:
            if self._reader.feed(data):
                self.idle_seconds = 0
        except HeadraceError as error:
            if self._is_busy:  # What came before it was whole, and is still owed its answer.
                self._closes_after_queue = True
                self._pause()
            else:
                self._close_with(*describe(error)[:2])
        self._shared.give_turn(self)

    def eof_received(self) -> bool:
        """A client may close its own side and still read. But if the handler watches for a hang-up, this is one."""
        self._closes_after_queue = True
        return self._is_busy and not (self._is_mid_answer or self._is_watched)

    def pause_writing(self) -> None:
        self._is_writable = False

    def resume_writing(self) -> None:
        self._is_writable = True
        self._changed.set()
        self._shared.give_turn(self)

    # Requests are handled one at a time, in order.

    def take_next(self) -> None:
        if not self._queue:
            return
        if self.request or not self._is_writable:
            self._pause()
            return
        request, wants_more = self._queue.popleft()
        self.request, self._omits_body = request, request.method == "HEAD"
        self._keeps_alive &= wants_more
        try:
            if work := self._shared.handle(request):
                self._shared.tasks.spawn(self._see_through(request, work))
        except Exception:
            self._fail(request)

    async def _see_through(self, request: Request, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception:
            self._fail(request)

    def _fail(self, request: Request) -> None:
        log.exception("%s %r could not be answered.", request.method, request.path)
        if request is self.request:
            self._close_with(500, _FAILED)

    def _close_with(self, status: int, body: dict[str, Any]) -> None:
        self._keeps_alive, self._omits_body = False, self._omits_body and self.request is not None
        if not (self._is_mid_answer or self.answer):
            self.respond(status, JSON, to_json(body))
        self.send_answer()

    def _ask_for_body(self) -> None:
        if not self._is_busy:
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")

    def _pause(self) -> None:
        if not self._is_paused and self._is_open:
            self._is_paused = True
            self.transport.pause_reading()

    def send_answer(self) -> None:
        self._send(self.answer)
        self.answer = b""
        self._move_on()

    def _move_on(self) -> None:
        self.request, self.idle_seconds = None, 0
        if self._is_watched:
            self._is_watched = False
            self._changed.set()
        if not self._keeps_alive or (self._closes_after_queue and not self._queue):
            self._queue.clear()
            self.transport.close()
        elif self._queue:
            self._shared.give_turn(self)
        elif self._is_paused and self._is_open:
            self._is_paused = False
            self.transport.resume_reading()

    # The application calls these.

    def respond(self, status: int, headers: Headers, body: bytes) -> None:
        try:
            head = _head(status, self._keeps_alive, *headers.items())
        except ValueError as error:  # Raised here, it would reach the commit and leave the caller waiting.
            log.error("An answer could not be sent. %s", error)
            self._close_with(500, _FAILED)
            return
        length = b"" if status in WITHOUT_BODY else b"content-length: %d\r\n" % len(body)
        self.answer = b"".join((head, self._shared.date, length, b"\r\n", b"" if self._omits_body else body))
        self._shared.give_turn(self)

    def begin(self, status: int, headers: Headers) -> None:
        head = _head(status, self._keeps_alive, *headers.items())
        self._is_mid_answer, self._is_chunked = True, self._keeps_alive and not self._omits_body
        self._send(head + self._shared.date + b"transfer-encoding: chunked\r\n" * self._is_chunked + b"\r\n")

    async def write(self, part: bytes) -> None:
        while self._is_open and not self._is_writable:
            await self._change()
        if part and not self._omits_body:
            self._send(b"%x\r\n%b\r\n" % (len(part), part) if self._is_chunked else part)

    def end(self) -> None:
        self._send(b"0\r\n\r\n" * self._is_chunked)
        self._is_mid_answer = False
        self._move_on()

    async def until_over(self) -> None:
        request, self._is_watched = self.request, True
        while self._is_open and request and request is self.request:
            await self._change()

    def _send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()


@lru_cache(maxsize=256)
def _head(status: int, keeps_alive: bool, *headers: tuple[str, str]) -> bytes:
    fields = dict(headers) | ON_EVERY_ANSWER | ({} if keeps_alive else {"connection": "close"})
    return f"HTTP/1.1 {status} {_REASONS.get(status, '')}\r\n".encode() + header_lines(fields)
