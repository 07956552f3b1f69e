import re
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from headrace.common.bodies import parse_body, parse_query
from headrace.common.values import to_text
from headrace.config.document import Location
from headrace.engine.backend import Backend
from headrace.engine.idempotency import DeliveryId, Key
from headrace.engine.log import Result
from headrace.engine.result_waiters import Predicate, is_answered, is_stored
from headrace.engine.trigger import TriggerSettings
from headrace.flow.checks import Check
from headrace.flow.graph import Flow
from headrace.integrations.http.jwks import authenticator
from headrace.script.templates import Identifier
from headrace.security.secrets import is_sensitive
from headrace.web.authentication import Authentication
from headrace.web.delivery_ids import delivery_id
from headrace.web.events import MEDIA_TYPE, send_events
from headrace.web.replies import Replies
from headrace.web.request import Request, Work
from headrace.web.routes import HttpTrigger, Route
from headrace.web.signatures import SCHEMES

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class WebhookSettings(TriggerSettings):
    path: str | None = None
    """The URL path after `/webhook/`. Defaults to the node's name. A part such as `:id` matches anything."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "ANY"] = "POST"
    authentication: Annotated[
        Authentication | None,
        BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given),
    ] = None
    """`none`, or how callers prove who they are. It must be stated if the server listens beyond loopback."""
    response_mode: Literal["wait", "immediate"] = "wait"
    """With `immediate`, the caller gets 202 and a `resultUrl` as soon as the run is stored."""
    deduplicate: Annotated[bool | Identifier, Field(union_mode="left_to_right")] = True
    """An event that is delivered again does not start a new run. Known senders are recognised; for others, give
    the event's id.
    """


class WebhookTrigger(HttpTrigger[WebhookSettings]):
    """Starts a run for each HTTP request to its path."""

    type_name = "webhookTrigger"
    needs_singleton = False
    emits_request = True
    output_fields = ("body", "query", "headers", "method", "path", "params", "auth")

    def __init__(self, settings: WebhookSettings, flow: Flow, location: Location) -> None:
        super().__init__(settings, flow, location)
        self.path = (settings.path or self.name).strip().strip("/")
        self.methods = METHODS if settings.method == "ANY" else (settings.method,)
        self.answers_at_once = settings.response_mode == "immediate"
        stated = settings.authentication
        self.authentication = stated if stated and stated.type != "none" else None
        self._signature_scheme = SCHEMES.get(stated.type) if stated else None
        self.is_authenticated = self.authentication is not None

    def http_routes(self, engine: Backend) -> Iterator[Route]:
        handler = partial(self._call, engine, Replies(engine))
        yield Route(
            f"/webhook/{self.path}", self.methods, handler, authenticator(engine, self.authentication)
        )

    def _call(self, engine: Backend, replies: Replies, request: Request) -> Work:
        headers, input = request.headers, self._input(request)
        if self._signature_scheme and (reply := self._signature_scheme.handshake_reply(input["body"])):
            request.respond_json(200, reply)
            return None
        key = self._key(request, input)
        is_anonymous = self.authentication is None and request.is_public
        wanted: Predicate = is_stored if self.answers_at_once else is_answered
        if request.release:
            wanted = partial(_release_then_test, request.release, wanted)
        if MEDIA_TYPE in headers.get("accept", ""):
            events = engine.stream(key, self, input, wanted, is_public=is_anonymous)
            return send_events(request, replies.stream(request, engine.graph, self.visibility, events))
        return engine.ask(
            key, self, input, wanted, partial(replies.send, request, self.answers_at_once), is_anonymous
        )

    def _key(self, request: Request, input: dict[str, Any]) -> Key:
        """The request's idempotency key.

        It includes the caller, so that one caller's key cannot fetch another's result.
        """
        deduplicate = self.settings.deduplicate
        if isinstance(deduplicate, Identifier):
            return DeliveryId(deduplicate.render(self.names(input)))
        find_id = self._signature_scheme.delivery_id if self._signature_scheme else delivery_id
        if deduplicate and (delivery := find_id(request.headers, input["body"])):
            return DeliveryId(to_text([delivery, input.get("params")]))
        if key := request.headers.get("idempotency-key"):
            caller = (input["auth"] or {}).get("sub")
            return to_text([key, request.method, request.path, caller, self.session_id(input)])
        return None

    def _input(self, request: Request) -> dict[str, Any]:
        given = request.headers
        headers = given.copy()
        for name in _named_like_credentials(tuple(given)):
            del headers[name]
        if self.authentication:
            headers.pop((self.authentication.header or "").lower(), None)
        input = {
            "body": parse_body(request.body, given.get("content-type", "")),
            "query": parse_query(request.query.decode(errors="replace")) if request.query else {},
            "headers": headers,
            "method": request.method,
            "path": request.path,
            "auth": request.principal and request.principal.claims,
        }
        request.body = b""  # Free the body, because the request stays in memory while its caller waits.
        if request.params:
            input["params"] = request.params
        return input

    def as_input(self, body: Any) -> Any:
        method = "POST" if "POST" in self.methods else self.methods[0]
        return {
            "body": body,
            "query": {},
            "headers": {},
            "method": method,
            "path": f"/webhook/{self.path}",
            "auth": None,
        }

    def check(self, check: Check) -> None:
        if not self.path or any(character in self.path for character in "?#"):
            self.error("a path cannot be empty, or hold ? or #.", "path")
        for method in self.methods:
            if other := check.claim(self, ("webhook", re.sub("(^|/):[^/]*", "/:", self.path), method)):
                self.error(f"{method} /webhook/{self.path} already belongs to {other.id}.", "path")
                break
        authentication = self.settings.authentication
        if authentication is None and check.is_public:
            self.error(
                'the server listens beyond loopback, so state its "authentication", even if that is none.'
            )
        if authentication and authentication.secret:
            check.secret(self, "authentication.secret", authentication.secret)


@lru_cache(maxsize=64)
def _named_like_credentials(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if is_sensitive(name)]


def _release_then_test(release: Callable[[], None], wanted: Predicate, result: Result) -> bool:
    """Release the body's share of the server's budget, then test the result.

    A run that has a result has been admitted.
    """
    release()
    return wanted(result)
