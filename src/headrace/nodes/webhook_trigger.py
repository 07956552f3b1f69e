import re
from itertools import zip_longest
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from headrace.engine.trigger import Trigger, TriggerSettings
from headrace.flow.checks import Check
from headrace.flow.document import Location
from headrace.flow.graph import Flow
from headrace.network.authentication import Authentication

METHODS = ("GET", "POST", "PUT", "PATCH", "DELETE")


class WebhookSettings(TriggerSettings):
    path: str | None = None
    """It answers at `/webhook/` and this. Defaults to the node's name. A part such as `:id` matches anything."""
    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE", "ANY"] = "POST"
    authentication: Annotated[
        Authentication | None,
        BeforeValidator(lambda given: {"type": given} if isinstance(given, str) else given),
    ] = None
    """`none`, or how callers prove who they are. It must be stated if the server listens beyond loopback."""
    response_mode: Literal["wait", "immediate"] = "wait"
    """With `immediate`, the caller gets 202 and a `resultUrl` as soon as the run is stored."""


class WebhookTrigger(Trigger[WebhookSettings]):
    """Starts a run for each HTTP request to its path."""

    type_name = "webhookTrigger"
    needs_singleton = False
    emits_request = True
    output_fields = ("body", "query", "headers", "method", "path", "params", "auth")

    def __init__(self, settings: WebhookSettings, flow: Flow, location: Location) -> None:
        super().__init__(settings, flow, location)
        self.path = (settings.path or self.name).strip().strip("/")
        self.has_params = "/:" in f"/{self.path}"
        self.methods = METHODS if settings.method == "ANY" else (settings.method,)
        self.answers_at_once = settings.response_mode == "immediate"
        stated = settings.authentication
        self.authentication = stated if stated and stated.type != "none" else None

    def match(self, parts: list[str]) -> dict[str, str] | None:
        """The values of its `:name` parts, if a request's path fits."""
        pairs = list(zip_longest(self.path.split("/"), parts, fillvalue=""))
        if all(given and (own == given or own.startswith(":")) for own, given in pairs):
            return {own[1:]: given for own, given in pairs if own.startswith(":")}
        return None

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
