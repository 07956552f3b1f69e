"""`/webhook/{path}` starts a run and replies once. `/results/{ticket}` gives a late answer."""

import hmac
from collections.abc import AsyncGenerator, Awaitable
from contextlib import aclosing
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from headrace import limits
from headrace.bodies import parse_body, parse_query
from headrace.engine import ids
from headrace.engine.callers import is_answered, is_stored
from headrace.engine.core import Engine
from headrace.engine.log import Result
from headrace.engine.store import UNFINISHED
from headrace.errors import HeadraceError
from headrace.flow.graph import Graph
from headrace.nodes.webhook_trigger import WebhookTrigger
from headrace.secrets import is_sensitive
from headrace.server.asgi import Request, encode_headers
from headrace.values import to_text

_NO_SNIFFING = (b"x-content-type-options", b"nosniff")
_PUBLIC_EVENTS = {"accepted": ("runId", "sessionId"), "token": ("text",), "reset": (), "message": ("text",)}
_is_sensitive = lru_cache(maxsize=512)(is_sensitive)


class Webhooks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._graph: Graph | None = None
        self._routes: dict[str, dict[str, WebhookTrigger]] = {}
        self._with_params: list[WebhookTrigger] = []

    async def call(self, request: Request) -> None:
        engine = self._engine
        raw = await request.body()
        trigger = self._find(request)
        input = self._input(request, trigger, raw)
        if trigger.has_params:
            input["params"] = trigger.match(_parts(request))
        key = request.headers.get("idempotency-key")
        if key:  # One caller's key must not fetch another's result.
            caller = (input["auth"] or {}).get("sub")
            key = to_text([key, request.method, request.path, caller, trigger.session_id(input)])
        wanted = is_stored if trigger.settings.response_mode == "immediate" else is_answered
        if request.wants_events:
            await request.respond_with_events(
                self._public(request, engine.stream(key, trigger, input, wanted))
            )
            return
        run_id = await engine.start_once(key, trigger, input)
        result = await engine.result(run_id, wanted, limits.REPLY_SECONDS)
        await self._answer(request, result, is_early=wanted is is_stored)

    async def poll(self, request: Request) -> None:
        ticket = request.path.rpartition("/")[2]
        run_id = ticket.partition("-")[0]
        if not hmac.compare_digest(ticket.encode(), self._ticket(run_id).encode()):
            raise HeadraceError("not_found", "There is no such result.")
        await self._answer(request, await self._engine.result(ids.read(run_id), is_stored))

    def _find(self, request: Request) -> WebhookTrigger:
        if self._graph is not self._engine.graph:
            self._graph, self._routes, self._with_params = self._engine.graph, {}, []
            for node in self._graph.nodes.values():
                if isinstance(node, WebhookTrigger) and node.has_params:
                    self._with_params.append(node)
                elif isinstance(node, WebhookTrigger):
                    self._routes.setdefault(node.path, {}).update(dict.fromkeys(node.methods, node))
        by_method = self._routes.get(request.path[len("/webhook/") :].rstrip("/"), {})
        if request.method not in by_method:
            parts = _parts(request)
            fitting = (each for each in reversed(self._with_params) if each.match(parts) is not None)
            by_method = {method: each for each in fitting for method in each.methods} | by_method
        if not by_method:
            raise HeadraceError("not_found", f"No live flow has a webhook at {request.path:.200}.")
        if request.method not in by_method:
            allowed = ", ".join(by_method)
            raise HeadraceError("method_not_allowed", f"This webhook takes {allowed}.", allow=allowed)
        return by_method[request.method]

    def _input(self, request: Request, trigger: WebhookTrigger, raw: bytes) -> dict[str, Any]:
        headers = request.headers.copy()
        for name in filter(_is_sensitive, request.headers):
            del headers[name]
        authentication, caller = trigger.settings.authentication, None
        if authentication and authentication.type != "none":
            caller = authentication.verify(self._engine.secrets, request.headers, raw)
            headers.pop((authentication.header or "").lower(), None)
        if headers.get("content-encoding", "identity") != "identity":
            raise HeadraceError(
                "bad_request", "Send the body without Content-Encoding: it is not decompressed."
            )
        query = request.scope["query_string"]
        return {
            "body": parse_body(raw, request.headers.get("content-type", "")),
            "query": parse_query(query.decode(errors="replace")) if query else {},
            "headers": headers,
            "method": request.method,
            "path": request.path,
            "auth": caller,
        }

    def _answer(self, request: Request, result: Result, *, is_early: bool = False) -> Awaitable[None]:
        if result.reply and not is_early:
            status, headers, body = result.reply
            return request.respond(status, [*encode_headers(headers), _NO_SNIFFING], body)
        return request.respond_json(*self._summary(request, result, is_early))

    def _summary(
        self, request: Request, result: Result, is_early: bool = False
    ) -> tuple[int, dict[str, Any]]:
        summary = {
            "runId": result.id,
            "sessionId": result.session_id,
            "status": result.status,
            "response": result.response,
        }
        if is_early or result.status in UNFINISHED:
            scheme = (
                "https" if request.headers.get("x-forwarded-proto") == "https" else request.scope["scheme"]
            )
            base = f"{scheme}://{request.headers.get('host', 'localhost')}{request.root}"
            return 202, summary | {"resultUrl": f"{base}/results/{self._ticket(result.id)}"}
        if result.status != "failed" or result.error is None:
            return 200, summary
        if result.error["code"] == "bad_request":
            return 400, {"error": result.error["message"], "runId": result.id}
        return 500, {
            "error": "The flow failed. Its operator can see why with: headrace runs show RUN_ID",
            "runId": result.id,
        }

    async def _public(
        self, request: Request, events: AsyncGenerator[dict[str, Any], None]
    ) -> AsyncGenerator[dict[str, Any], None]:
        """A caller sees what is said to them, and nothing of nodes or tools."""
        async with aclosing(events):
            async for event in events:
                if event["type"] in _PUBLIC_EVENTS:
                    yield {name: event[name] for name in ("type", *_PUBLIC_EVENTS[event["type"]])}
                elif event["type"] == "done":
                    result: Result = event["run"]
                    status, summary = self._summary(request, result)
                    reply = {"reply": to_text(result.reply.body)} if result.reply else {}
                    yield {"type": "error" if status >= 400 else "done", **summary, **reply}

    def _ticket(self, run_id: str) -> str:
        return f"{run_id}-{hmac.digest(self._engine.ticket_key, run_id.encode(), 'sha256').hex()[:32]}"


def _parts(request: Request) -> list[str]:
    """Split before decoding, so that a value may hold a slash."""
    raw = (request.scope.get("raw_path") or request.scope["path"].encode()).decode().partition("?")[0]
    return [unquote(part) for part in raw.rstrip("/").split("/")[request.root.count("/") + 2 :]]
