"""The application: it vets each request, and hands it to the webhooks, the API or the editor."""

import asyncio
import hmac
import os
import secrets
from collections.abc import Awaitable
from functools import cached_property
from typing import TYPE_CHECKING

from headrace import limits
from headrace.errors import HeadraceError
from headrace.keys import kept_token
from headrace.server import asgi
from headrace.server.origins import Origins, answer_preflight
from headrace.server.request import Handler, Request, Work, too_large
from headrace.server.webhooks import Webhooks
from headrace.telemetry import metrics

if TYPE_CHECKING:
    from headrace.agent import Agent
    from headrace.server.api.app import Api


class App:
    def __init__(self, agent: "Agent") -> None:
        self._agent = agent
        self._origins = Origins(agent.project.settings.server)
        self.command_token = secrets.token_urlsafe(32)
        """For the command line on this machine, so that HEADRACE_TOKEN is never written to disk."""
        self._api: Api | None = None
        self._metrics = metrics.Metrics(agent.engine)
        webhooks = Webhooks(agent.engine)
        self._routes: dict[str, Handler] = {
            "webhook": webhooks.call,
            "results": webhooks.poll,
            "healthz": self._health,
            "metrics": self._show_metrics,
            "api": self._call_api,
        }
        """By the first part of the path."""

    @cached_property
    def token(self) -> str:
        return os.environ.get("HEADRACE_TOKEN") or kept_token(self._agent.data.path / "token")

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] == "http" and (body := await asgi.read_body(receive)) is not None:
            await asgi.answer(self.handle, scope, receive, send, body)

    def handle(self, request: Request) -> Work:
        try:
            if self._origins.admit(request) and "access-control-request-method" in request.headers:
                answer_preflight(request)
            elif len(request.body) > limits.BODY_BYTES:
                request.refuse(too_large())
            elif work := self._routes.get(request.path.split("/", 2)[1], _page)(request):
                return _refusing_on_error(request, work)
        except HeadraceError as error:
            request.refuse(error)
        return None

    def require_token(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        tokens = (self.command_token, self.token)
        if scheme.lower() != "bearer" or not any(
            hmac.compare_digest(given.encode(), t.encode()) for t in tokens
        ):
            message = "Send the token that the server printed, or HEADRACE_TOKEN, as Authorization: Bearer."
            raise HeadraceError("unauthorized", message, www_authenticate="Bearer")

    def _health(self, request: Request) -> None:
        self._agent.engine.journal.require_working()
        is_live = self._agent.engine.is_serving
        request.respond_json(200 if is_live else 503, {"status": "ok" if is_live else "not serving"})

    async def _show_metrics(self, request: Request) -> None:
        request.respond(200, {"content-type": metrics.CONTENT_TYPE}, await self._metrics.exposition())

    async def _call_api(self, request: Request) -> None:
        self.require_token(request)
        if self._api is None:
            self._api = await asyncio.to_thread(self._build_api)
        await self._api.handle(request)

    def _build_api(self) -> "Api":
        """FastAPI takes longer to import than all else takes to start, so it waits until it is needed."""
        from headrace.server.api.app import Api

        return Api(self._agent)


async def _page(request: Request) -> None:
    from headrace.server.editor import serve_page

    await serve_page(request)


async def _refusing_on_error(request: Request, work: Awaitable[None]) -> None:
    try:
        await work
    except HeadraceError as error:
        request.refuse(error)
