"""Answers a request with server-sent events."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import to_json
from headrace.web.request import Request, describe

MEDIA_TYPE = "text/event-stream"
HEADERS = {"content-type": MEDIA_TYPE, "cache-control": "no-cache", "x-accel-buffering": "no"}
_KEEP_ALIVE_SECONDS = 15

EventStream = AsyncGenerator[dict[str, Any], None]


async def send_events(request: Request, events: EventStream) -> None:
    """Send events until they end or the caller disconnects. An error before the first event is raised."""
    exchange = request.exchange
    async with aclosing(events):
        first = await anext(events)
        request.begin(200, HEADERS)
        await exchange.write(encode(first))
        tasks = [asyncio.create_task(work) for work in (_relay(events, request), exchange.until_over())]
        try:
            while not (await asyncio.wait(tasks, timeout=_KEEP_ALIVE_SECONDS, return_when="FIRST_COMPLETED"))[
                0
            ]:
                await exchange.write(b": waiting\n\n")
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
    exchange.end()


async def _relay(events: EventStream, request: Request) -> None:
    try:
        async for event in events:
            await request.exchange.write(encode(event))
    except HeadraceError as error:
        await request.exchange.write(encode({"type": "error", **describe(request.disclosable(error))[1]}))


def encode(event: dict[str, Any]) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (event["type"].encode(), to_json(event))
