"""Reads requests and writes responses in plain ASGI."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterable, MutableMapping
from contextlib import aclosing
from typing import Any

from headrace import limits
from headrace.errors import HeadraceError
from headrace.values import to_json

Scope = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[MutableMapping[str, Any]]]
Send = Callable[[MutableMapping[str, Any]], Awaitable[None]]
RawHeaders = Iterable[tuple[bytes, bytes]]

STATUS_OF = {
    "bad_request": 400,
    "too_deep": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "too_large": 413,
    "overloaded": 429,
    "unavailable": 503,
}
JSON = [(b"content-type", b"application/json")]
_EVENT_STREAM = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache"),
    (b"x-accel-buffering", b"no"),
]
_KEEP_ALIVE_SECONDS = 15


class Request:
    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.send = send
        self.method: str = scope["method"]
        self.root: str = scope.get("root_path", "")
        self.path: str = scope["path"].removeprefix(self.root) or "/"
        self.headers: dict[str, str] = {}
        for name, value in scope["headers"]:
            key, text = name.decode(), value.decode("utf-8", "replace")
            self.headers[key] = f"{self.headers[key]}, {text}" if key in self.headers else text

    @property
    def wants_events(self) -> bool:
        return "text/event-stream" in self.headers.get("accept", "")

    async def body(self) -> bytes:
        chunks, size = [], 0
        while size <= limits.BODY_BYTES:
            message = await self.receive()
            if message["type"] == "http.disconnect":
                raise HeadraceError("bad_request", "The request was cut short.")
            chunks.append(chunk := message.get("body", b""))
            size += len(chunk)
            if not message.get("more_body") and size <= limits.BODY_BYTES:
                return b"".join(chunks)
        raise too_large()

    async def respond(self, status: int, headers: RawHeaders, body: bytes = b"") -> None:
        length = [] if status in (204, 304) else [(b"content-length", b"%d" % len(body))]
        await self.send({"type": "http.response.start", "status": status, "headers": [*headers, *length]})
        await self.send({"type": "http.response.body", "body": body})

    async def respond_json(self, status: int, value: Any) -> None:
        await self.respond(status, JSON, to_json(value))

    async def refuse(self, error: HeadraceError) -> None:
        status, body, headers = describe(error)
        await self.respond(status, [*JSON, *encode_headers(headers)], to_json(body))

    async def respond_with_events(self, events: AsyncGenerator[dict[str, Any], None]) -> None:
        """Server-sent events, until they end or the caller hangs up. An error before the first is raised."""
        async with aclosing(events):
            first = await anext(events)
            await self.send({"type": "http.response.start", "status": 200, "headers": _EVENT_STREAM})
            await self._send_event(first)
            tasks = [asyncio.create_task(work) for work in (self._relay(events), self._until_hung_up())]
            try:
                while not (
                    await asyncio.wait(tasks, timeout=_KEEP_ALIVE_SECONDS, return_when="FIRST_COMPLETED")
                )[0]:
                    await self.send(
                        {"type": "http.response.body", "body": b": waiting\n\n", "more_body": True}
                    )
            finally:
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks)
        await self.send({"type": "http.response.body", "body": b""})

    async def _relay(self, events: AsyncGenerator[dict[str, Any], None]) -> None:
        try:
            async for event in events:
                await self._send_event(event)
        except HeadraceError as error:
            await self._send_event({"type": "error", **describe(error)[1]})

    async def _send_event(self, event: dict[str, Any]) -> None:
        body = b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))
        await self.send({"type": "http.response.body", "body": body, "more_body": True})

    async def _until_hung_up(self) -> None:
        while (await self.receive())["type"] != "http.disconnect":
            pass


def too_large() -> HeadraceError:
    return HeadraceError("too_large", f"The body is larger than {limits.BODY_BYTES // limits.MIB} MiB.")


def describe(error: HeadraceError) -> tuple[int, dict[str, Any], dict[str, str]]:
    """An error's status, body and headers."""
    status = STATUS_OF.get(error.code, 400)
    headers = {"retry-after": "1"} if status in (429, 503) else {}
    headers |= {
        name.replace("_", "-"): str(error.details[name])
        for name in ("allow", "www_authenticate")
        if name in error.details
    }
    return status, {"error": error.message, "code": error.code}, headers


def encode_headers(headers: dict[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]
