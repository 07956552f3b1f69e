"""What the API's routes share."""

from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote

import msgspec
from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

from headrace.authoring.draft_service import DraftService
from headrace.common.values import to_json
from headrace.operations.overview import Totals
from headrace.runtime import Agent
from headrace.security.sealed_tokens import conceal
from headrace.web import asgi
from headrace.web import request as web
from headrace.web.events import MEDIA_TYPE, EventStream, send_events

T = TypeVar("T")
Row = TypeVar("Row")
Item = TypeVar("Item", bound=Mapping[str, Any])
PREFIX = "/api"


class _Route(APIRoute):
    """Hides the return annotation from FastAPI. mypy checks it, and `openapi.py` documents it."""

    def __init__(self, path: str, endpoint: Callable[..., Any], **options: Any) -> None:
        options["response_model"] = None
        super().__init__(path, endpoint, **options)


def api_router(tag: str) -> APIRouter:
    """`tag` groups the routes in the OpenAPI document."""
    return APIRouter(tags=[tag], route_class=_Route)


def _from_app_state(name: str) -> Any:
    async def find(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(find)


TheAgent = Annotated[Agent, _from_app_state("agent")]
TheDraftService = Annotated[DraftService, _from_app_state("draft_service")]
TheTotals = Annotated[Totals, _from_app_state("totals")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class Body(BaseModel):
    """The base of request models."""

    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", use_attribute_docstrings=True)


class Items(TypedDict, Generic[T]):
    items: list[T]


class Page(TypedDict, Generic[T]):
    items: list[T]
    next: str | None
    """The `cursor` of the next page. Null on the last page."""


class ErrorReply(TypedDict):
    error: str
    code: str


class Json(Response, Generic[T]):
    """A reply whose model is `T`. The content is not validated at run time.

    It keeps every digit of an integer, writes bytes as base64, and redacts sealed tokens.
    """

    media_type = "application/json"
    status_code = 200

    def __init__(self, content: T, status_code: int = 200, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(content, status_code, headers)

    def render(self, content: Any) -> bytes:
        return to_json(conceal(msgspec.to_builtins(content, builtin_types=(bytes,), str_keys=True)))


class Conflict(Json[T]):
    """A 409 reply that carries more than an `ErrorReply` does."""

    status_code = 409

    def __init__(self, content: T) -> None:
        super().__init__(content, self.status_code)


class Events(Response, Generic[T]):
    """A stream of server-sent events, each of which is a `T`."""

    media_type = MEDIA_TYPE
    status_code = 200

    def __init__(self, events: EventStream) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        def stream(request: web.Request) -> web.Work:
            request.principal = scope["user"]
            return send_events(request, self._events)

        await asgi.answer(stream, scope, receive, send)


def page(
    rows: Sequence[Row], limit: int, show: Callable[[Row], T], cursor: Callable[[Row], str]
) -> Json[Page[T]]:
    """Pass up to `limit + 1` rows. The extra row shows that another page follows."""
    return Json(
        {
            "items": [show(row) for row in rows[:limit]],
            "next": cursor(rows[limit - 1]) if rows[limit:] else None,
        }
    )


def page_by_id(items: Sequence[Item], limit: int) -> Json[Page[Item]]:
    return page(items, limit, lambda item: item, lambda item: item["id"])


def download(name: str, media_type: str, content: bytes) -> Response:
    """A file is untrusted, and must never run as a page of this origin."""
    headers = {
        "content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}",
        "content-security-policy": "sandbox",
        "x-content-type-options": "nosniff",
        "cache-control": "private, max-age=3600",
    }
    return Response(content, media_type=media_type, headers=headers)
