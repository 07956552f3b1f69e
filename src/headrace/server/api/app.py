"""Puts the API together. The token has been checked before a request gets here."""

import pkgutil
from importlib import import_module
from importlib.metadata import version

from fastapi import Depends, FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

from headrace.authoring.draft_service import DraftService
from headrace.common.bodies import parse_body
from headrace.common.errors import HeadraceError
from headrace.common.values import to_json
from headrace.operations.overview import Totals
from headrace.runtime import Agent
from headrace.server import api
from headrace.server.api.common import Json
from headrace.web import asgi
from headrace.web.request import JSON, Request, describe


class Api:
    def __init__(self, agent: Agent) -> None:
        self.fastapi = FastAPI(
            title="Headrace",
            version=version("headrace"),
            openapi_url=None,
            default_response_class=Json,
            dependencies=[Depends(HTTPBearer(auto_error=False))],
            exception_handlers=dict.fromkeys(
                (HeadraceError, RequestValidationError, HTTPException), _explain
            ),
        )
        state = self.fastapi.state
        state.agent, state.draft_service = agent, DraftService(agent)
        state.totals = Totals(agent.database, agent.engine)
        # FastAPI's own route would build the description on the event loop.
        self.fastapi.add_api_route("/api/openapi.json", self.fastapi.openapi, include_in_schema=False)
        for module in pkgutil.iter_modules(api.__path__):
            if router := getattr(import_module(f"{api.__name__}.{module.name}"), "router", None):
                self.fastapi.include_router(router, prefix="/api")

    async def handle(self, request: Request) -> None:
        """Bodies are read by the same rules and limits as a webhook's, so `curl -d` needs no header."""
        request.body = request.body and to_json(parse_body(request.body, "application/json"))
        request.headers |= JSON
        await asgi.call(self.fastapi, request)


async def _explain(_: object, error: Exception) -> Json:
    if isinstance(error, HeadraceError):
        status, body, headers = describe(error)
        return Json(body, status, headers)
    if isinstance(error, HTTPException):
        return Json({"error": error.detail, "code": "http"}, error.status_code, error.headers)
    faults = error.errors() if isinstance(error, RequestValidationError) else []
    message = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in faults)
    return Json({"error": f"{message}.", "code": "bad_request"}, 422)
