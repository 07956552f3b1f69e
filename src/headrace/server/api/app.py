"""Puts the API together. The token has been checked before a request gets here."""

import pkgutil
from functools import cache
from importlib import import_module
from importlib.metadata import version
from typing import Any, cast

from fastapi import APIRouter, Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from headrace.authoring.draft_service import DraftService
from headrace.common.bodies import parse_body
from headrace.common.errors import HeadraceError
from headrace.common.values import to_json
from headrace.operations.overview import Totals
from headrace.runtime import Agent
from headrace.server import api
from headrace.server.api.common import PREFIX, ErrorReply, Json
from headrace.server.api.openapi import build_document
from headrace.web import asgi
from headrace.web.request import JSON, Request, describe


class Api:
    def __init__(self, agent: Agent) -> None:
        self.fastapi = _create_app()
        state = self.fastapi.state
        state.agent, state.draft_service = agent, DraftService(agent)
        state.totals = Totals(agent.database, agent.engine)

    async def handle(self, request: Request) -> None:
        """Bodies are read by the same rules and limits as a webhook's, so `curl -d` needs no header."""
        request.body = request.body and to_json(parse_body(request.body, "application/json"))
        request.headers |= JSON
        await asgi.call(self.fastapi, request)


@cache
def openapi_document() -> dict[str, Any]:
    routes = (route for router in _routers() for route in router.routes if isinstance(route, APIRoute))
    return build_document(_create_app(), routes)


def _create_app() -> FastAPI:
    app = FastAPI(
        title="Headrace",
        version=version("headrace"),
        openapi_url=None,
        default_response_class=Json,
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        exception_handlers=dict.fromkeys(
            (HeadraceError, RequestValidationError, HTTPException), _error_reply
        ),
    )
    # FastAPI's own route would build the document on the event loop.
    app.add_api_route(f"{PREFIX}/openapi.json", lambda: Json(openapi_document()), include_in_schema=False)
    for router in _routers():
        app.include_router(router, prefix=PREFIX)
    return app


def _routers() -> list[APIRouter]:
    modules = (import_module(f"{api.__name__}.{each.name}") for each in pkgutil.iter_modules(api.__path__))
    return [module.router for module in modules if hasattr(module, "router")]


async def _error_reply(_: object, error: Exception) -> Json[ErrorReply]:
    if isinstance(error, HeadraceError):
        status, body, headers = describe(error)
        return Json(cast(ErrorReply, body), status, headers)
    if isinstance(error, HTTPException):
        return Json({"error": error.detail, "code": "http"}, error.status_code, error.headers)
    problems = error.errors() if isinstance(error, RequestValidationError) else []
    message = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems)
    return Json({"error": f"{message}.", "code": "bad_request"}, 422)
