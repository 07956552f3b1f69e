"""A stand-in for hosted models, and for a service that flows act on. It runs as a process of its own.

A reply names the messages that the model was sent, so that a caller can tell if its history was right.
"""

import asyncio
import json
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import uvloop
from aiohttp import web

from benchmarks.harness.installs import ROOT
from benchmarks.harness.processes import LOAD_CORE, until
from benchmarks.harness.servers import Server
from tests.mock_models import Answer, Call
from tests.mock_wires import Anthropic, Chat, Gemini, Responses

MESSAGE_LENGTH = 200
_FILLER = " The parcel left our warehouse this morning and should reach you by the end of the week." * 3
_WIRES = {
    "/v1/chat/completions": Chat,
    "/v1/responses": Responses,
    "/v1/messages": Anthropic,
    "/v1beta/models/{action}": Gemini,
}
_SLOW_SECONDS = 0.2


def message(label: str) -> str:
    return f"{label}{_FILLER}"[: MESSAGE_LENGTH - 1] + "."


def reply_to(count: int, first: str, last: str) -> str:
    """The answer to so many messages, given the first and the last."""
    return message(f"{count}:{first.partition(' ')[0]}:{last.partition(' ')[0]}")


class Mock(Server):
    """The model `slow` pauses before it answers, and `held` pauses after its first word until released."""

    name = "The mock"
    core = LOAD_CORE

    def command(self) -> Sequence[str | Path]:
        self.environment["PYTHONPATH"] = str(ROOT)
        return [sys.executable, "-m", __name__, str(self.port)]

    async def counts(self) -> Counter[str]:
        """Of model calls, as `model`, and of each action by its path."""
        return Counter(await self.request("GET", "/counts"))

    async def wait_for(self, prefix: str, count: int) -> None:
        async def has_happened() -> bool:
            return sum(n for name, n in (await self.counts()).items() if name.startswith(prefix)) >= count

        await until(has_happened, f"{count:,} calls of {prefix}")

    async def release(self) -> None:
        await self.request("POST", "/release")


class _Service:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.released = asyncio.Event()

    async def complete(self, wire: Any, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.counts["model"] += 1
        model = body.get("model") or request.match_info["action"].partition(":")[0]
        reply = wire(_answer(*wire.read(body)[1:]), model, self.counts["model"])
        if model == "slow":
            await asyncio.sleep(_SLOW_SECONDS)
        if not body.get("stream") and "streamGenerate" not in request.path:
            return web.json_response(reply.whole())
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for number, event in enumerate(reply.events()):
            if model == "held" and number == 2:
                await self.released.wait()
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            await response.write(f"{name}data: {data}\n\n".encode())
        return response

    async def act(self, request: web.Request) -> web.Response:
        """The action has happened once it is counted, whether or not its caller hears so."""
        self.counts[request.match_info["action"]] += 1
        if "held" in request.query:
            await self.released.wait()
        return web.json_response({})

    async def release(self, _: web.Request) -> web.Response:
        self.released.set()
        return web.json_response({})

    async def report(self, _: web.Request) -> web.Response:
        return web.json_response(self.counts)


def _answer(messages: list[tuple[str, str]], tools: dict[str, Any]) -> Answer:
    """A user who writes `call NAME ARGUMENTS` gets a call to the offered tool whose name ends so."""
    role, last = messages[-1]
    if role == "user" and last.startswith("call "):
        _, wanted, arguments = last.split(" ", 2)
        if name := next((name for name in tools if name.endswith(wanted)), None):
            return Answer(calls=[Call(name, arguments)])
    return Answer(reply_to(len(messages), messages[0][1], last))


def _serve(port: int) -> None:
    service, app = _Service(), web.Application(client_max_size=2**28)
    app.add_routes([web.post(path, partial(service.complete, wire)) for path, wire in _WIRES.items()])
    app.add_routes([web.route("*", "/act/{action:.+}", service.act), web.post("/release", service.release)])
    app.add_routes([web.get("/counts", service.report), web.get("/healthz", service.report)])
    web.run_app(app, host="127.0.0.1", port=port, backlog=8192, access_log=None, loop=uvloop.new_event_loop())


if __name__ == "__main__":
    _serve(int(sys.argv[1]))
