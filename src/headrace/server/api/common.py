"""What the API's routes share."""

from collections.abc import Callable, Sequence
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import Depends, Query, Request, Response
from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from headrace.authoring.draft_service import DraftService
from headrace.common.values import to_json
from headrace.operations.overview import Totals
from headrace.runtime import Agent
from headrace.security.sealed_tokens import conceal
from headrace.web import asgi
from headrace.web import request as web
from headrace.web.events import MEDIA_TYPE, EventStream, send_events

T = TypeVar("T")


def _shared(name: str) -> Any:
    async def find(request: Request) -> Any:
        return getattr(request.app.state, name)

    return Depends(find)


TheAgent = Annotated[Agent, _shared("agent")]
TheDraftService = Annotated[DraftService, _shared("draft_service")]
TheTotals = Annotated[Totals, _shared("totals")]
Limit = Annotated[int, Query(ge=1, le=1000)]


class Body(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="forbid", use_attribute_docstrings=True)


class Json(Response):
    """Keeps every digit of a whole number, writes bytes as base64, and shows no sealed token."""

    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return to_json(conceal(msgspec.to_builtins(content, builtin_types=(bytes,), str_keys=True)))


class Events(Response):
    media_type = MEDIA_TYPE

    def __init__(self, events: EventStream) -> None:
        super().__init__()
        self._events = events

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        def stream(request: web.Request) -> web.Work:
            request.principal = scope["user"]
            return send_events(request, self._events)

        await asgi.answer(stream, scope, receive, send)


def page(rows: Sequence[T], limit: int, show: Callable[[T], Any], cursor: Callable[[T], str]) -> Json:
    """Takes one row more than the limit, to know whether another page follows."""
    return Json(
        {
            "items": [show(row) for row in rows[:limit]],
            "next": cursor(rows[limit - 1]) if rows[limit:] else None,
        }
    )
