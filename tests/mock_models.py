"""A loopback server that stands in for hosted models, in each of their wire formats."""

import asyncio
import inspect
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count

from aiohttp import web

from tests.mock_refusals import Refusals
from tests.mock_wires import Anthropic, Bedrock, Chat, Gemini, Responses, as_event


@dataclass
class Call:
    name: str
    arguments: dict | str = field(default_factory=dict)
    """Text goes out as it is, so it can be broken JSON."""


@dataclass
class Fail:
    status: int
    message: str = ""
    headers: dict | None = None
    error: dict | None = None
    """More fields for the error object, such as its `code`."""


@dataclass
class Answer:
    """An answer in full. A text, a Call and a list of Calls are short for one."""

    text: str = ""
    calls: list = field(default_factory=list)
    stop: str = "done"
    """Or "max_tokens", "content_filter", or a provider's own word."""
    has_usage: bool = True
    cached: int = 0
    """How many more tokens of the prompt were read from the cache."""
    thinking: str = ""
    signature: str = ""
    hang_up_after: int | None = None
    """Drop the connection after this many events of a stream."""
    hang_up_cleanly: bool = False
    """End the response properly instead, as a proxy may."""
    in_one_write: bool = False
    """Send the whole stream at once, compressed. Otherwise events are numbered, so no two are ever joined."""
    pause: float = 0
    """Seconds before each event of a stream."""
    stall_after: int | None = None
    """Send only keep-alives after this many events, or in place of a reply that is not streamed."""


@dataclass
class Received:
    path: str
    headers: dict
    body: dict
    system: str = ""
    messages: list = field(default_factory=list)
    tools: dict = field(default_factory=dict)


class MockModels:
    """Every reply counts 10 tokens in and 5 out. Streams send text word by word and calls in halves.

    A request that the real provider would refuse is refused. `answer` may also give an aiohttp response.
    """

    def __init__(self):
        self.requests = []
        self.answer = lambda request: "ok"
        self.models = ["model-a", "model-b", "model-c"]
        self.loaded = []
        """The models that Ollama would say it has in memory."""
        self._script = deque()
        self._refusals = Refusals()
        self.numbers = count(1)

    def script(self, *answers):
        self._script.extend(answers)

    async def __aenter__(self):
        app = web.Application(client_max_size=2**28)
        for base in ("/v1", "/openai/v1", "/ai/v1"):
            app.router.add_post(f"{base}/chat/completions", self._completer(Chat))
            app.router.add_post(f"{base}/responses", self._completer(Responses))
        app.router.add_post("/v1/messages", self._completer(Anthropic))
        for base in ("/v1beta", "/v1beta1/publishers/google"):
            app.router.add_post(base + "/models/{action}", self._completer(Gemini))
        app.router.add_post("/model/{model}/{action}", self._completer(Bedrock))
        app.router.add_get("/api/ps", self._list_loaded)
        for path in ("/v1/models", "/openai/v1/models", "/v1beta/models"):
            app.router.add_get(path, self._list)
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=4096).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    def _completer(self, wire):
        async def complete(http):
            body = await http.json()
            request = Received(http.path, http.headers, body, *wire.read(body))
            self.requests.append(request)
            model = (
                body.get("model")
                or http.match_info.get("model")
                or http.match_info["action"].partition(":")[0]
            )
            if reason := self._refusals.reason(wire, model, request):
                return _failure(Fail(400, reason))
            answer = self._script.popleft() if self._script else self.answer(request)
            if inspect.isawaitable(answer):
                answer = await answer
            if isinstance(answer, Fail):
                return _failure(answer)
            if isinstance(answer, web.Response):
                return answer
            answer = _in_full(answer)
            if wire is Anthropic:
                self._refusals.bind(answer.signature, body)
            reply = wire(answer, model, next(self.numbers))
            if http.path.endswith("converse-stream"):
                return web.Response(body=b"".join(reply.frames()))
            if body.get("stream") or "streamGenerate" in http.path:
                events = list(reply.events())[: answer.hang_up_after][: answer.stall_after]
                return await _stream(http, [_counted(event, answer) for event in events], answer)
            if answer.stall_after is not None:
                response = web.StreamResponse(headers={"Content-Type": "application/json"})
                await response.prepare(http)
                await _keep_alive(response, b" ")
            return web.json_response(_counted(reply.whole(), answer))

        return complete

    async def _list_loaded(self, http):
        return web.json_response({"models": self.loaded})

    async def _list(self, http):
        """Lists `models`, two to a page where the provider has pages. A scripted Fail applies here too."""
        self.requests.append(Received(http.path, http.headers, {}))
        if self._script and isinstance(self._script[0], Fail):
            return _failure(self._script.popleft())
        after = http.query.get("pageToken") or http.query.get("after_id")
        rest = self.models[self.models.index(after) + 1 :] if after else self.models
        page, more = rest[:2], len(rest) > 2
        if "v1beta" in http.path:
            models = [
                {"name": f"models/{n}", "supportedGenerationMethods": ["generateContent"]} for n in page
            ]
            return web.json_response({"models": models} | ({"nextPageToken": page[-1]} if more else {}))
        if "anthropic-version" in http.headers:
            return web.json_response(
                {"data": [{"id": n} for n in page], "has_more": more, "last_id": page[-1]}
            )
        return web.json_response({"object": "list", "data": [{"id": name} for name in self.models]})


def _in_full(answer):
    if isinstance(answer, str):
        return Answer(answer)
    if isinstance(answer, Answer):
        return answer
    return Answer(calls=answer if isinstance(answer, list) else [answer])


def _failure(fail):
    error = {"message": fail.message or f"Mock failure {fail.status}"} | (fail.error or {})
    return web.json_response(
        {"type": "error", "error": error, "message": error["message"]},
        status=fail.status,
        headers=fail.headers,
    )


def _counted(body, answer):
    if answer.has_usage or not isinstance(body, dict):
        return body
    if body.get("type") in (
        "message",
        "message_delta",
    ):  # Anthropic's format requires it, so gateways send 0.
        return body | {"usage": {"input_tokens": 0, "output_tokens": 0}}
    return {name: _counted(value, answer) for name, value in body.items() if not name.startswith("usage")}


async def _keep_alive(response, data):
    with suppress(ConnectionError):
        while True:
            await response.write(data)
            await asyncio.sleep(0.01)
    raise asyncio.CancelledError


async def _stream(http, events, answer):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    if answer.in_one_write:
        response.enable_compression()
        writes = [b"".join(map(as_event, events))]
    else:
        writes = [as_event(e if isinstance(e, str) else e | {"nth": n}) for n, e in enumerate(events)]
    await response.prepare(http)
    for data in writes:
        if answer.pause:
            await asyncio.sleep(answer.pause)
        await response.write(data)
    if answer.stall_after is not None:
        comment = b"\n" if "v1beta" in http.path else b": wait\n\n"
        await _keep_alive(response, as_event({"type": "ping"}) if "messages" in http.path else comment)
    if answer.hang_up_after is not None and not answer.hang_up_cleanly:
        await asyncio.sleep(0.05)  # Let the client read what was sent.
        http.transport.close()
    return response
