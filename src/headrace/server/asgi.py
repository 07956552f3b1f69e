"""Between requests and ASGI: one way to be mounted in another server, and the other to call FastAPI."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from typing import Any

from headrace import limits
from headrace.bodies import WITHOUT_BODY
from headrace.server.request import ON_EVERY_ANSWER, Handler, Headers, Request, add_header

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Scope, Receive, Send], Awaitable[None]]


async def read_body(receive: Receive) -> bytes | None:
    """None if the caller hangs up. It stops reading once it is past the limit."""
    body = bytearray()
    while (message := await receive())["type"] != "http.disconnect":
        body += message.get("body", b"")
        if not message.get("more_body") or len(body) > limits.BODY_BYTES:
            return bytes(body)
    return None


async def answer(handle: Handler, scope: Scope, receive: Receive, send: Send, body: bytes = b"") -> None:
    """Have a handler answer an ASGI server's request."""
    responder, root = _Responder(receive, send), scope.get("root_path", "")
    request = Request(
        responder,
        scope["method"],
        "/" + scope["path"].removeprefix(root).removeprefix("/"),
        (scope.get("raw_path") or scope["path"].encode()).partition(b"?")[0],
        scope["query_string"],
        _decoded(scope["headers"]),
        body,
        (scope.get("server") or ("",))[0],
        root,
        scope.get("scheme", "http"),
    )
    if work := handle(request):
        await work
    await responder.finish()


async def call(application: Application, request: Request) -> None:
    """Have an ASGI application answer a request."""
    responder, unread, has_ended = request.responder, [request.body], False
    head: list[tuple[int, Headers]] = []

    async def receive() -> Message:
        if unread:
            return {"type": "http.request", "body": unread.pop()}
        if not has_ended:
            await responder.until_over()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        nonlocal has_ended
        if message["type"] == "http.response.start":
            headers = _decoded(message.get("headers", ()))
            headers.pop("content-length", None)
            head.append((message["status"], headers))
            return
        body, has_ended = message.get("body", b""), not message.get("more_body")
        if head and has_ended:
            request.respond(*head.pop(), body)
            return
        if head:
            request.begin(*head.pop())
        await responder.write(body)
        if has_ended:
            responder.end()

    scope = {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "scheme": request.scheme,
        "method": request.method,
        "root_path": request.root,
        "path": request.root + request.path,
        "raw_path": request.raw_path,
        "query_string": request.query,
        "headers": _encoded(request.headers),
    }
    await application(scope, receive, send)


class _Responder:
    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive, self._send = receive, send
        self._head: Message | None = None
        self._last_part: bytes = b""
        self._has_ended = asyncio.Event()

    def respond(self, status: int, headers: Headers, body: bytes) -> None:
        self.begin(
            status, headers if status in WITHOUT_BODY else headers | {"content-length": str(len(body))}
        )
        self._last_part = body
        self.end()

    def begin(self, status: int, headers: Headers) -> None:
        self._head = {
            "type": "http.response.start",
            "status": status,
            "headers": _encoded(headers | ON_EVERY_ANSWER),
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

    async def finish(self) -> None:
        await self._has_ended.wait()
        await self.write(self._last_part, is_last=True)


def _decoded(raw: Iterable[tuple[bytes, bytes]]) -> Headers:
    headers: Headers = {}
    for name, value in raw:
        add_header(headers, name, value)
    return headers


def _encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]
