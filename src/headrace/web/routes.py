"""The routes that a trigger declares to the server."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol, TypeVar

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine.backend import Backend
from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.security.secrets import Secrets
from headrace.web.request import Handler, Principal, Request
from headrace.web.visibility import Visibility

S = TypeVar("S", bound=TriggerSettings, covariant=True)


class IdentityPending(HeadraceError):
    """An authenticator raises this if it must wait. The server then waits for `ready`, and calls `identify`."""

    def __init__(self, ready: asyncio.Future[None], identify: Callable[[], Principal]) -> None:
        super().__init__("unavailable", "The caller's credentials cannot be checked yet.", transient=True)
        self.ready, self.identify = ready, identify


class Authenticator(Protocol):
    def identify(self, request: Request, secrets: Secrets) -> Principal | None:
        """Authenticate the caller, or raise to refuse it. This is called before a large body is read.

        To check a signature of the body, return None while `request.is_read` is false. It is then called again.
        """


@dataclass(frozen=True, slots=True)
class Route:
    """Before the handler is called, the server has checked the caller and its limits, and has read the body."""

    path: str
    """Such as `/channels/site`. A part such as `:id` matches anything."""
    methods: tuple[str, ...]
    handler: Handler
    """Write an ASGI application, and pass `asgi.handler(application)`."""
    authentication: Authenticator | None = None
    """Without one, callers beyond loopback are public, and get the ceilings of `server.publicCallers`."""
    origins: Collection[str] = ()
    """Sites whose pages may call it, besides those in `server.origins`."""
    body_limit: int = limits.BODY_BYTES
    is_rate_limited: bool = True
    """Whether public callers' requests count towards their ceilings."""
    label: str | None = ""
    """What `headrace serve` prints before its address, if not its methods. None leaves the route out."""


class HttpTrigger(Trigger[S]):
    """The base of a trigger that answers HTTP."""

    def http_routes(self, engine: Backend) -> Iterable[Route]:
        """The trigger's routes. This is called once for each version of the flows that goes live."""
        raise NotImplementedError

    @cached_property
    def visibility(self) -> Visibility:
        return Visibility(self)


def live_routes(engine: Backend) -> list[Route]:
    triggers = (node for node in engine.graph.nodes.values() if isinstance(node, HttpTrigger))
    return [route for trigger in triggers for route in trigger.http_routes(engine)]
