"""Answers a request with server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from headrace.errors import HeadraceError
from headrace.server.request import Request, Responder, describe
from headrace.values import to_json

MEDIA_TYPE = "text/event-stream"
_HEADERS = {"content-type": MEDIA_TYPE, "cache-control": "no-cache", "x-accel-buffering": "no"}
_KEEP_ALIVE_SECONDS = 15

EventStream = AsyncGenerator[dict[str, Any], None]


async def send_events(request: Request, events: EventStream) -> None:
    """Until they end or the caller hangs up. An error before the first is raised."""
    responder = request.responder
    async with aclosing(events):
        first = await anext(events)
        request.begin(200, _HEADERS)
        await responder.write(_encode(first))
        tasks = [asyncio.create_task(work) for work in (_relay(events, responder), responder.until_over())]
        try:
            while not (await asyncio.wait(tasks, timeout=_KEEP_ALIVE_SECONDS, return_when="FIRST_COMPLETED"))[
                0
            ]:
                await responder.write(b": waiting\n\n")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    responder.end()


async def _relay(events: EventStream, responder: Responder) -> None:
    try:
        async for event in events:
            await responder.write(_encode(event))
    except HeadraceError as error:
        await responder.write(_encode({"type": "error", **describe(error)[1]}))


def _encode(event: dict[str, Any]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))
