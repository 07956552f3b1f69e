"""Adapts `Request` to ASGI and back: to serve an ASGI application, and to be mounted in one."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Iterator, MutableMapping
from functools import partial
from typing import Any

from headrace.common.bodies import WITHOUT_BODY
from headrace.common.errors import HeadraceError
from headrace.web.addresses import is_straight_from_loopback
from headrace.web.request import (
    ON_EVERY_ANSWER,
    Handler,
    Request,
    ResponseHeaders,
    Sink,
    header_pairs,
    join_repeated,
)

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]
_STREAM_SECONDS = 25
"""Another server waits for every open response before it stops, and does not say when that wait begins."""


def handler(application: Application) -> Handler:
    """A route's handler that calls an ASGI application.

    In the scope, `user` is the principal, `path_params` holds the route's `:name` parts, and `state` holds
    `is_local`, `is_public` and `base_url`. Starlette's `Request` offers each under the same name.
    """
    return partial(call, application)


async def call(application: Application, request: Request) -> None:
    """Have an ASGI application answer a request."""
    exchange, has_read, is_over = request.exchange, False, False
    head: list[tuple[int, ResponseHeaders]] = []

    async def receive() -> Message:
        nonlocal has_read, is_over
        if not has_read:
            body, request.body, has_read = request.body, b"", True
            return {"type": "http.request", "body": body}
        if not is_over:
            await exchange.until_over()
            is_over = True
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        nonlocal is_over
        if message["type"] == "http.response.start":
            headers: dict[str, list[str]] = {}
            for name, value in _decoded(message.get("headers", ())):
                headers.setdefault(name, []).append(value)
            headers.pop("content-length", None)
            head.append((message["status"], headers))
            return
        body, is_last = message.get("body", b""), not message.get("more_body")
        is_over |= is_last
        if head and is_last:
            request.respond(*head.pop(), body)
            return
        if head:
            request.begin(*head.pop())
        await exchange.write(body)
        if is_last:
            exchange.end()

    await application(_scope_of(request), receive, send)
    if not is_over:
        raise RuntimeError("The application returned before it had finished its answer.")


def _scope_of(request: Request) -> Scope:
    return {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "scheme": request.scheme,
        "method": request.method,
        "root_path": request.root,
        "path": request.root + request.path,
        "raw_path": request.raw_path,
        "query_string": request.query,
        "headers": list(header_pairs(request.headers)),
        "client": (request.client, 0) if request.client else None,
        "user": request.principal,
        "path_params": request.params or {},
        "state": {"is_local": request.is_local, "is_public": request.is_public, "base_url": request.base_url},
    }


async def answer(handle: Handler, scope: Scope, receive: Receive, send: Send) -> None:
    """Have a handler answer an ASGI server's request."""
    exchange, root = _AsgiExchange(receive, send), scope.get("root_path", "")
    headers = join_repeated(_decoded(scope["headers"]))
    client = (scope.get("client") or (None,))[0]
    request = Request(
        exchange,
        scope["method"],
        "/" + scope["path"].removeprefix(root).removeprefix("/"),
        (scope.get("raw_path") or scope["path"].encode()).partition(b"?")[0],
        scope["query_string"],
        headers,
        (scope.get("server") or ("",))[0],
        client,
        is_straight_from_loopback(client, headers, scope.get("http_version") == "1.0"),
        root=root,
        scheme=scope.get("scheme", "http"),
    )
    if work := handle(request):
        await work
    await exchange.finish()


class _AsgiExchange:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._head: Message | None = None
        self._last_part: bytes = b""
        self._has_ended = asyncio.Event()

    def receive_body(self, sink: Sink) -> asyncio.Future[None]:
        async def pass_on() -> None:
            while (message := await self._receive())["type"] != "http.disconnect":
                sink(message.get("body", b""))
                if not message.get("more_body"):
                    return
            raise HeadraceError("bad_request", "The body is cut short.")

        return asyncio.create_task(pass_on())

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None:
        self.begin(
            status, headers if status in WITHOUT_BODY else {**headers, "content-length": str(len(body))}
        )
        self._last_part = body
        self.end()

    def begin(self, status: int, headers: ResponseHeaders) -> None:
        self._head = {
            "type": "http.response.start",
            "status": status,
            "headers": list(header_pairs({**headers, **ON_EVERY_ANSWER})),
        }

    async def write(self, part: bytes, *, is_last: bool = False) -> None:
        if head := self._head:
            self._head = None
            await self._send(head)
        await self._send({"type": "http.response.body", "body": part, "more_body": not is_last})

    def end(self) -> None:
        self._has_ended.set()

    async def until_over(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass

    def hold(self) -> float:
        return _STREAM_SECONDS

    async def finish(self) -> None:
        await self._has_ended.wait()
        await self.write(self._last_part, is_last=True)


def _decoded(headers: Iterable[tuple[bytes, bytes]]) -> Iterator[tuple[str, str]]:
    return ((name.decode().lower(), value.decode(errors="replace").strip()) for name, value in headers)
