"""The application: it checks each request, reads its body, and hands it to its route."""

import asyncio
from collections.abc import Awaitable, Collection
from typing import TYPE_CHECKING

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.config.server import as_base_url
from headrace.flow.graph import Graph
from headrace.integrations.channels.health import channel_faults
from headrace.integrations.mqtt.status import broker_faults
from headrace.server.http.uploads import Upload, UploadBudget
from headrace.server.origins import Origins, answer_preflight
from headrace.server.proxies import Proxies
from headrace.server.rate_limits import PublicRateLimits
from headrace.server.router import Router
from headrace.server.tokens import Tokens
from headrace.telemetry import metrics
from headrace.web import asgi
from headrace.web.replies import Replies
from headrace.web.request import SMALL_BYTES, Handler, Request, Work
from headrace.web.routes import IdentityPending, Route

if TYPE_CHECKING:
    from headrace.runtime import Agent
    from headrace.server.api.app import Api

_NEGLIGIBLE_BYTES = 1024
"""A body up to this size takes too little memory to be counted, even once it is parsed."""
_RAISE_PUBLIC_LIMIT = (
    " To allow more, raise server.publicCallers.maxBodyMiB in headrace.yaml, or require authentication."
)


class App:
    def __init__(self, agent: "Agent") -> None:
        self._agent, self._engine = agent, agent.engine
        settings = agent.project.settings.server
        self.tokens = Tokens(agent.data.path / "token")
        self.command_token = self.tokens.command
        self.public_url = _public_url(agent)
        self.budget = UploadBudget()
        self._origins = Origins(settings, self.public_url, self._origins_of_route)
        self._proxies = Proxies(settings.trusted_proxies)
        self._rate_limits = PublicRateLimits(settings.public_callers)
        self._public_body_limit = settings.public_callers.max_body_mib * limits.MIB
        self._api: Api | None = None
        self._metrics = metrics.Metrics(agent.engine)
        self.own_routes = {
            "": _public_route(_page),
            "assets": _public_route(_page),
            "results": _public_route(Replies(agent.engine).poll),
            "healthz": _public_route(self._health),
            "metrics": Route("", (), self._show_metrics, self.tokens, body_limit=SMALL_BYTES),
            "api": Route("", (), self._call_api, self.tokens),
        }
        """By the first part of the path."""
        self._router = Router(agent.engine, self.own_routes)

    @property
    def token(self) -> str:
        return self.tokens.admin

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        if scope["type"] == "http":
            await asgi.answer(self.handle, scope, receive, send)

    def handle(self, request: Request) -> Work:
        headers, upload, work = request.headers, None, None
        if self.public_url:
            request.public_url = self.public_url
        try:
            if not request.is_local:
                request.client = self._proxies.client(request.client, headers.get("x-forwarded-for", ""))
            may_be_cross_site = (
                not request.is_local or "origin" in headers
            )  # A local request has a loopback Host.
            if (
                may_be_cross_site
                and self._origins.admit(request)
                and "access-control-request-method" in headers
            ):
                answer_preflight(request)
                return None
            route = self._admit(request)
            if (
                request.is_read
                and len(request.body) <= _NEGLIGIBLE_BYTES
                and "content-encoding" not in headers
            ):
                work = route.handler(request)
            else:
                upload = self._upload(request, route)
                work = self._read_and_dispatch(request, route, upload)
        except IdentityPending as pending:
            work = self._handle_once_identified(request, pending, self._engine.graph)
        except HeadraceError as error:
            request.refuse(error)
        finally:
            if upload and not work:
                upload.release()
        return work and _await_handler(request, work, upload)

    async def _handle_once_identified(self, request: Request, pending: IdentityPending, graph: Graph) -> None:
        await asyncio.wait([pending.ready])  # Other requests wait for it too, so this must not cancel it.
        if graph is self._engine.graph:  # A deploy may have changed the route's authentication.
            request.principal = pending.identify()
        if work := self.handle(request):
            await work

    def _origins_of_route(self, request: Request) -> Collection[str]:
        is_preflight = request.method == "OPTIONS"
        method = request.headers.get("access-control-request-method", "") if is_preflight else request.method
        try:
            return self._router.find(request, method).origins
        except HeadraceError:
            return ()

    def _admit(self, request: Request) -> Route:
        """Find the route, authenticate and apply rate limits, before the body is read."""
        route = self._router.find(request, request.method)
        if route.authentication:
            request.principal = request.principal or route.authentication.identify(
                request, self._engine.secrets
            )
        elif not request.is_local and route.is_rate_limited:
            self._rate_limits.count(request)
        return route

    def _upload(self, request: Request, route: Route) -> Upload:
        if request.is_public and not route.authentication and self._public_body_limit < route.body_limit:
            return Upload(request, self.budget, self._public_body_limit, _RAISE_PUBLIC_LIMIT)
        return Upload(request, self.budget, route.body_limit)

    def _read_and_dispatch(self, request: Request, route: Route, upload: Upload) -> Work:
        graph = self._engine.graph
        arrival = None if request.is_read else upload.start()

        def dispatch() -> Work:
            if arrival:
                upload.finish(arrival)
            live = route
            if graph is not self._engine.graph:  # A deploy came while the body was arriving.
                request.principal = request.params = None
                live = self._admit(request)
            elif route.authentication and not request.principal:
                request.principal = route.authentication.identify(request, self._engine.secrets)
            upload.prepare_for_parsing()
            return live.handler(request)

        async def wait_and_dispatch(arrival: asyncio.Future[None]) -> None:
            await upload.wait(arrival)
            if work := dispatch():
                await work

        return wait_and_dispatch(arrival) if arrival and not arrival.done() else dispatch()

    async def _health(self, request: Request) -> None:
        """`/healthz/serving` is for load balancers. It ignores brokers and channels, which all servers share."""
        self._engine.journal.require_working()
        if not self._engine.is_serving:
            request.respond_json(503, {"status": "not serving"})
        elif request.path == "/healthz/serving":
            request.respond_json(200, {"status": "ok"})
        else:
            await self._report_faults(request)

    async def _report_faults(self, request: Request) -> None:
        """A channel's fault gives no 503: one platform's outage must not take the server from all others."""
        brokers, channels = await asyncio.gather(broker_faults(self._engine), channel_faults(self._engine))
        faults = brokers + channels
        details = {"faults": faults} if faults and request.is_local else {}
        request.respond_json(503 if brokers else 200, {"status": "degraded" if faults else "ok", **details})

    async def _show_metrics(self, request: Request) -> None:
        request.respond(200, {"content-type": metrics.CONTENT_TYPE}, await self._metrics.exposition())

    async def _call_api(self, request: Request) -> None:
        if self._api is None:
            self._api = await asyncio.to_thread(self._build_api)
        await self._api.handle(request)

    def _build_api(self) -> "Api":
        """FastAPI is imported on first use, because that takes longer than the rest of startup."""
        from headrace.server.api.app import Api

        return Api(self._agent)


def _public_url(agent: "Agent") -> str | None:
    written = agent.project.settings.server.public_url
    try:
        return written and as_base_url(agent.engine.secrets.expand(written))
    except ValueError as error:
        raise HeadraceError("bad_settings", f"server.publicUrl in headrace.yaml: {error}.") from None


def _public_route(handler: Handler) -> Route:
    """For a route that takes no body and starts no run."""
    return Route("", (), handler, body_limit=SMALL_BYTES, is_rate_limited=False)


async def _page(request: Request) -> None:
    from headrace.server.editor import serve_page

    await serve_page(request)


async def _await_handler(request: Request, work: Awaitable[None], upload: Upload | None) -> None:
    try:
        await work
    except HeadraceError as error:
        request.refuse(error)
    finally:
        if upload:
            upload.release()
