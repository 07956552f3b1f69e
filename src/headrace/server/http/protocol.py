"""Answers the requests of HTTP/1.1 connections, in order.

Uvicorn and ASGI would cost nearly as much as a whole durable run. Here a request that waits
for nothing but its commit needs no task. This serves webhooks and stays as small as it is:
anything new is an ASGI application on a route.
"""

import asyncio
import logging
import math
from collections.abc import Callable, Coroutine
from contextlib import suppress
from email.utils import formatdate
from functools import lru_cache
from http import HTTPStatus
from typing import Any, cast

from headrace.common import limits
from headrace.common.bodies import WITHOUT_BODY
from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.common.values import to_json
from headrace.server.http.capacity import most_connections, most_streams
from headrace.server.http.reader import Reader
from headrace.web.request import (
    JSON,
    ON_EVERY_ANSWER,
    SMALL_BYTES,
    Handler,
    Request,
    ResponseHeaders,
    Sink,
    describe,
    header_pairs,
)

log = logging.getLogger("headrace")
BUFFERED_BYTES = 32 * limits.MIB
"""For all connections together: large incomplete request heads, and pipelined requests."""
UNREAD_BYTES = 256 * limits.MIB
"""For all connections together: responses that clients have not read yet."""
_HEAD_SECONDS = 20
_IDLE_SECONDS = 75
_LINGER_SECONDS = 30
_UNREAD_SECONDS = 600
"""Closing waits until the answer has been read, which may be never."""
_TICK_SECONDS = 1.0
_REASONS = {status.value: status.phrase for status in HTTPStatus}
_FAILED = {"error": "The server failed. Its log says why."}


class Connections:
    """What all of a server's connections share."""

    def __init__(self, handle: Handler) -> None:
        self.handle = handle
        self.open: set[Connection] = set()
        self.streams: set[Connection] = set()
        """Those that `hold` has taken out of `open`."""
        self.tasks = Tasks()
        self.capacity, self._most_streams = most_connections(), most_streams()
        self.buffered_bytes = 0
        self._unread: dict[Connection, int] = {}
        self._unread_bytes = 0
        self._due: list[Connection] = []
        self._evictable: list[Connection] = []
        """As of the latest tick. The connection that has been idle or slow for longest is last."""
        self._tick()

    def add(self, connection: "Connection") -> None:
        """At capacity, an idle or slow connection makes room for it. If there is none, it is refused."""
        self.open.add(connection)
        while len(self.open) > self.capacity and self._evictable:
            if (other := self._evictable.pop()).is_evictable:
                self._drop(other)
        if len(self.open) > self.capacity:
            message = "The server has too many connections. Try again soon."
            connection.refuse(HeadraceError("unavailable", message))
        if len(self.open) > self.capacity * 1.25:  # A refused connection also holds a file descriptor.
            self._drop(connection)

    def remove(self, connection: "Connection") -> None:
        self.open.discard(connection)
        self.release(connection)
        self.set_unread(connection, 0)

    def hold(self, connection: "Connection") -> bool:
        """Count a connection as a stream, if there is room for one."""
        if connection not in self.open or len(self.streams) >= self._most_streams:
            return False
        self.open.remove(connection)
        self.streams.add(connection)
        self.capacity = most_connections(len(self.streams))
        return True

    def release(self, connection: "Connection") -> bool:
        """Returns whether it was a stream."""
        if is_stream := connection in self.streams:
            self.streams.remove(connection)
            self.capacity = most_connections(len(self.streams))
        return is_stream

    def set_unread(self, connection: "Connection", size: int) -> None:
        """Past the limit, the callers who stopped reading first are dropped."""
        self._unread_bytes += size - self._unread.pop(connection, 0)
        if size:
            while self._unread and self._unread_bytes > UNREAD_BYTES:
                self._drop(next(iter(self._unread)))
            self._unread[connection] = size

    def _drop(self, connection: "Connection") -> None:
        self.remove(connection)
        connection.transport.abort()

    def give_turn(self, connection: "Connection") -> None:
        """Parsing, handling and answering each run as a batch, which is faster than interleaving them."""
        if not self._due:
            asyncio.get_running_loop().call_soon(self._take_turns)
        self._due.append(connection)

    def _take_turns(self) -> None:
        due, self._due = self._due, []
        for connection in due:
            if connection.answer:
                connection.send_answer()
        for connection in due:
            if connection.next_request or connection.reader.buffer or connection.has_input_ended:
                connection.take_next()

    def _tick(self) -> None:
        self._next_tick = asyncio.get_running_loop().call_later(_TICK_SECONDS, self._tick)
        self.date = f"date: {formatdate(usegmt=True)}\r\n".encode()
        for connection in list(self.open):
            connection.tick()
        slow = (connection for connection in self.open if connection.is_evictable)
        self._evictable = sorted(slow, key=lambda connection: connection.idle_seconds)

    async def close(self, grace: float) -> None:
        self._next_tick.cancel()
        self._most_streams = 0
        for stream in self.streams:
            stream.transport.abort()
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
        self.idle_seconds = self._head_seconds = 0
        self._buffered = 0
        """Its share of BUFFERED_BYTES."""
        self._is_open = self._keeps_alive = self._is_writable = True
        self._is_paused = self.has_input_ended = self._is_lingering = False
        self._changed = asyncio.Event()
        self.next_request: Request | None = None
        """A parsed request that waits to be handled in the next batch."""
        # Of the request that is being answered:
        self.request: Request | None = None
        self.answer = b""
        """A complete response that waits to be sent in the next batch."""
        self._upload: tuple[Sink, asyncio.Future[None]] | None = None
        self._omits_body = self._is_mid_answer = self._is_chunked = self._is_watched = False

    @property
    def is_evictable(self) -> bool:
        """It has had at least one whole tick to send a request, and has not finished doing so."""
        return (not self.request or bool(self._upload)) and self.idle_seconds > 1 and self._is_writable

    def tick(self) -> None:
        self.idle_seconds += 1
        if self.request:
            return
        self._head_seconds += bool(self.reader.buffer) and self._is_writable
        if self.idle_seconds > _UNREAD_SECONDS:
            self.transport.abort()
        elif self._head_seconds > _HEAD_SECONDS:
            self.refuse(
                HeadraceError("request_timeout", f"The request did not arrive within {_HEAD_SECONDS} s.")
            )
        elif self.idle_seconds > (_LINGER_SECONDS if self._is_lingering else _IDLE_SECONDS):
            self.close_when_answered()

    def close_when_answered(self) -> None:
        self._keeps_alive, self.has_input_ended = False, True
        if not self.request:
            self._shared.give_turn(self)

    def refuse(self, error: HeadraceError) -> None:
        """Answer with an error before a request has been read, and close."""
        status, body, headers = describe(error)
        self.reader.is_complete = self._omits_body = False
        self.respond(status, JSON | headers, to_json(body))
        self.send_answer()

    # The event loop calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        listening_on = (transport.get_extra_info("sockname") or ("",))[0]
        self.reader = Reader(self, listening_on, (transport.get_extra_info("peername") or (None,))[0])
        self._shared.add(self)

    def connection_lost(self, error: Exception | None) -> None:
        self._is_open = False
        self._shared.remove(self)
        self._end_upload(_cut_short())
        self._discard_input()
        self._changed.set()

    def data_received(self, data: bytes) -> None:
        if self._is_lingering:
            return
        self.reader.buffer += data
        if self._upload:
            self._pass_body_on()
        elif len(self.reader.buffer) <= SMALL_BYTES:
            if not (self.request or self.next_request):
                self.next_request = self._read_next()
            self._shared.give_turn(self)
        else:  # If it waited for the next batch, no limit would count its memory.
            self.take_next()

    def eof_received(self) -> bool:
        """A client may half-close and still read. A handler that watches for a disconnect treats it as one."""
        self.has_input_ended = True
        self._end_upload(_cut_short())
        self._shared.give_turn(self)
        return not (self._is_mid_answer or self._is_watched)

    def pause_writing(self) -> None:
        self._is_writable = False
        self._shared.set_unread(self, self.transport.get_write_buffer_size())

    def resume_writing(self) -> None:
        self._is_writable = True
        self._shared.set_unread(self, 0)
        self._changed.set()
        self._shared.give_turn(self)

    # Requests are handled one at a time, in order.

    def take_next(self) -> None:
        if self.request or not self._is_writable:
            if (self.next_request or self.reader.buffer) and not self._upload:
                self._set_paused(True)
        elif request := self.next_request or self._read_next():
            self.request, self.next_request, self._omits_body = request, None, request.method == "HEAD"
            self._keeps_alive &= self.reader.keeps_alive
            try:
                if work := self._shared.handle(request):
                    self._shared.tasks.spawn(self._await_handler(request, work))
            except Exception:
                self._fail(request)
        elif self.has_input_ended:
            self.transport.close()
        else:
            self._set_paused(False)
        if self._buffered or len(self.reader.buffer) > SMALL_BYTES:
            self._count_buffer()

    def _read_next(self) -> Request | None:
        try:
            return self.reader.next_request() if self.reader.buffer else None
        except HeadraceError as error:
            self.refuse(error)
            return None

    def _count_buffer(self) -> None:
        shared, size = self._shared, len(self.reader.buffer)
        grown = max(0, size - SMALL_BYTES) - self._buffered
        if grown <= 0 or shared.buffered_bytes + grown <= BUFFERED_BYTES:
            shared.buffered_bytes += grown
            self._buffered += grown
        elif self.request or not self._is_writable:  # The client retries the unanswered requests.
            self._discard_input()
        else:
            self.refuse(
                HeadraceError("overloaded", "The server is reading too many large requests. Try again soon.")
            )

    def _discard_input(self) -> None:
        """From now on, whatever arrives is thrown away, so no other request can follow."""
        self._keeps_alive = False
        self._is_lingering, self.next_request, self.reader.buffer = True, None, b""
        self._count_buffer()
        self._set_paused(False)

    async def _await_handler(self, request: Request, work: Coroutine[Any, Any, None]) -> None:
        try:
            await work
        except Exception:
            self._fail(request)

    def _fail(self, request: Request) -> None:
        log.exception("%s %r could not be answered.", request.method, request.path)
        if request is self.request:
            self._close_with_500()

    def _close_with_500(self) -> None:
        self._keeps_alive = False
        if not (self._is_mid_answer or self.answer):
            self.respond(500, JSON, to_json(_FAILED))
        self.send_answer()

    def _set_paused(self, is_paused: bool) -> None:
        if is_paused != self._is_paused and not self.transport.is_closing():
            self._is_paused = is_paused
            self.transport.pause_reading() if is_paused else self.transport.resume_reading()

    def _pass_body_on(self) -> None:
        assert self._upload
        sink, arrival = self._upload
        try:
            if arrival.cancelled():
                raise _cut_short()
            for part in self.reader.body_parts():
                sink(part)
        except HeadraceError as error:
            self._end_upload(error.with_traceback(None))  # A traceback would keep the bytes in memory.
            self._discard_input()
        if self.reader.is_complete:
            self._end_upload(None)
            self.take_next()

    def _end_upload(self, error: HeadraceError | None) -> None:
        if self._upload and not (arrival := self._upload[1]).done():
            arrival.set_exception(error) if error else arrival.set_result(None)
        self._upload = None

    def send_answer(self) -> None:
        """Send what is left of the answer, and move on to the next request."""
        if not self.transport.is_closing():
            self.transport.write(self.answer)
        self.request, self.answer = None, b""
        self.idle_seconds = self._head_seconds = 0
        if self._is_watched:
            self._is_watched = False
            self._changed.set()
        if not self._keeps_alive:
            self._close()
        elif self.reader.buffer or self.has_input_ended:
            self._shared.give_turn(self)
        elif self._is_paused:
            self._set_paused(False)

    def _close(self) -> None:
        """Closing on input that is still arriving resets the connection, and the caller may lose the answer."""
        is_still_sending = self._is_lingering or self.reader.buffer or not self.reader.is_complete
        self._discard_input()
        if self.has_input_ended or not is_still_sending or self.transport.is_closing():
            self.transport.close()
        else:
            with suppress(OSError):  # The caller has gone already.
                self.transport.write_eof()

    # The application calls these.

    def receive_body(self, sink: Sink) -> asyncio.Future[None]:
        arrival: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._upload, self.idle_seconds = (sink, arrival), 0
        if self.request and self.request.headers.get("expect", "").lower() == "100-continue":
            self._send(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._set_paused(False)
        self._pass_body_on()
        if self.has_input_ended:
            self._end_upload(_cut_short())
        return arrival

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None:
        if not self.reader.is_complete:
            self._discard_input()
        try:
            if self._is_mid_answer:
                raise ValueError("Another answer has begun.")
            try:
                head = _cached_head(status, self._keeps_alive, *headers.items())
            except TypeError:  # A list of values cannot be the key of a cache.
                head = _encode_head(status, self._keeps_alive, *headers.items())
        except ValueError as error:  # Raised here, it would reach the commit and leave the caller waiting.
            log.error("An answer could not be sent. %s", error)
            self._close_with_500()
            return
        length = b"" if status in WITHOUT_BODY else b"content-length: %d\r\n" % len(body)
        self.answer = b"".join((head, self._shared.date, length, b"\r\n", b"" if self._omits_body else body))
        self._shared.give_turn(self)

    def begin(self, status: int, headers: ResponseHeaders) -> None:
        if not self.reader.is_complete:
            self._discard_input()
        head = _encode_head(status, self._keeps_alive, *headers.items())
        self._is_mid_answer, self._is_chunked = True, self._keeps_alive and not self._omits_body
        self._send(head + self._shared.date + b"transfer-encoding: chunked\r\n" * self._is_chunked + b"\r\n")

    async def write(self, part: bytes) -> None:
        while self._is_open and not self._is_writable:
            await self._change()
        if part and not self._omits_body:
            self._send(b"%x\r\n%b\r\n" % (len(part), part) if self._is_chunked else part)

    def hold(self) -> float:
        return math.inf if self._shared.hold(self) else 0

    def end(self) -> None:
        if self._shared.release(self):
            self._shared.open.add(self)
        self.answer, self._is_mid_answer = b"0\r\n\r\n" * self._is_chunked, False
        self.send_answer()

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


def _cut_short() -> HeadraceError:
    return HeadraceError("bad_request", "The body is cut short.")


def _encode_head(status: int, keeps_alive: bool, *headers: tuple[str, Any]) -> bytes:
    fields = dict(headers) | ON_EVERY_ANSWER | ({} if keeps_alive else {"connection": "close"})
    lines = b"".join(b"%b: %b\r\n" % pair for pair in header_pairs(fields))
    return f"HTTP/1.1 {status} {_REASONS.get(status, '')}\r\n".encode() + lines


_cached_head: Callable[..., bytes] = lru_cache(maxsize=256)(_encode_head)
