"""`/webhook/{path}` starts a run and replies once. `/results/{ticket}` gives a late answer."""

import hmac
import logging
from contextlib import aclosing
from functools import lru_cache, partial
from typing import Any
from urllib.parse import unquote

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
from headrace.server.events import MEDIA_TYPE, EventStream, send_events
from headrace.server.request import Request, Work
from headrace.values import to_text

log = logging.getLogger("headrace")
_PUBLIC_EVENTS = {"accepted": ("runId", "sessionId"), "token": ("text",), "reset": (), "message": ("text",)}
_is_sensitive = lru_cache(maxsize=512)(is_sensitive)


class Webhooks:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._graph: Graph | None = None
        self._routes: dict[str, dict[str, WebhookTrigger]] = {}
        self._with_params: list[WebhookTrigger] = []

    def call(self, request: Request) -> Work:
        engine, headers = self._engine, request.headers
        trigger = self._find(request)
        input = self._input(request, trigger)
        key = headers.get("idempotency-key")
        if key:  # One caller's key must not fetch another's result.
            caller = (input["auth"] or {}).get("sub")
            key = to_text([key, request.method, request.path, caller, trigger.session_id(input)])
        wanted = is_stored if trigger.answers_at_once else is_answered
        if MEDIA_TYPE in headers.get("accept", ""):
            return send_events(request, self._public(request, engine.stream(key, trigger, input, wanted)))
        return engine.ask(
            key, trigger, input, wanted, partial(self._answer, request, trigger.answers_at_once)
        )

    async def poll(self, request: Request) -> None:
        ticket = request.path.rpartition("/")[2]
        run_id = ticket.partition("-")[0]
        if not hmac.compare_digest(ticket.encode(), self._ticket(run_id).encode()):
            raise HeadraceError("not_found", "There is no such result.")
        self._answer(request, False, await self._engine.result(ids.read(run_id), is_stored))

    def _find(self, request: Request) -> WebhookTrigger:
        if self._graph is not self._engine.graph:
            self._graph, self._routes, self._with_params = self._engine.graph, {}, []
            for node in self._graph.nodes.values():
                if isinstance(node, WebhookTrigger) and node.has_params:
                    self._with_params.append(node)
                elif isinstance(node, WebhookTrigger):
                    self._routes.setdefault(f"/webhook/{node.path}", {}).update(
                        dict.fromkeys(node.methods, node)
                    )
        by_method = self._routes.get(request.path.rstrip("/"), {})
        return by_method.get(request.method) or self._find_by_pattern(request, by_method)

    def _find_by_pattern(self, request: Request, exact: dict[str, WebhookTrigger]) -> WebhookTrigger:
        parts = _parts(request)
        fitting = (each for each in reversed(self._with_params) if each.match(parts) is not None)
        by_method = {method: each for each in fitting for method in each.methods} | exact
        if not by_method:
            raise HeadraceError("not_found", f"No live flow has a webhook at {request.path:.200}.")
        if request.method not in by_method:
            allowed = ", ".join(by_method)
            raise HeadraceError("method_not_allowed", f"This webhook takes {allowed}.", allow=allowed)
        return by_method[request.method]

    def _input(self, request: Request, trigger: WebhookTrigger) -> dict[str, Any]:
        given = request.headers
        headers, caller = given.copy(), None
        for name in filter(_is_sensitive, given):
            del headers[name]
        if authentication := trigger.authentication:
            caller = authentication.verify(self._engine.secrets, given, request.body)
            headers.pop((authentication.header or "").lower(), None)
        if given.get("content-encoding", "identity") != "identity":
            raise HeadraceError(
                "bad_request", "Send the body without Content-Encoding: it is not decompressed."
            )
        input = {
            "body": parse_body(request.body, given.get("content-type", "")),
            "query": parse_query(request.query.decode(errors="replace")) if request.query else {},
            "headers": headers,
            "method": request.method,
            "path": request.path,
            "auth": caller,
        }
        if trigger.has_params:
            input["params"] = trigger.match(_parts(request))
        return input

    def _answer(self, request: Request, is_early: bool, outcome: Result | HeadraceError) -> None:
        if isinstance(outcome, HeadraceError):
            request.refuse(outcome)
        elif (reply := outcome.reply) and not is_early:
            request.respond(reply.status, reply.headers, reply.body)
        else:
            try:
                request.respond_json(*self._summary(request, outcome, is_early))
            except ValueError as error:  # Or it would reach the commit, and leave the caller waiting.
                log.error("The answer of run %s could not be sent. %s", outcome.id, error)
                request.respond_json(500, {"error": "The answer is not valid text.", "runId": outcome.id})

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
            scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else request.scheme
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

    async def _public(self, request: Request, events: EventStream) -> EventStream:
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
    parts = request.raw_path.decode(errors="replace").rstrip("/").split("/")
    return [unquote(part) for part in parts[request.root.count("/") + 2 :]]
