from functools import cached_property
from typing import Annotated, Any

from pydantic import StringConstraints

from headrace.common.bodies import WITHOUT_BODY, write_body
from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.config.document import Location
from headrace.engine.log import Reply
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.graph import Flow
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.expressions import Expression
from headrace.script.scope import Names
from headrace.script.templates import Body, Fields, PublicHeaders, Template
from headrace.security.sealed_tokens import REDACTED, conceal_in_replies, has_sealed_token

_SET_BY_THE_SERVER = ("content-length", "transfer-encoding", "connection")
_AS_HEADERS = PublicHeaders("{{headers}}")


class ResponseSettings(NodeSettings):
    body: Body | None = None
    """Defaults to the input. In HTML and XML, inserted values are escaped."""
    status_code: Template | None = None
    """Defaults to 200."""
    headers: PublicHeaders | None = None
    """To set several cookies, give `Set-Cookie` a list."""
    content_type: Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[ -~]+$")] | None = None
    """Defaults to JSON, or to plain text or bytes if the body is that."""


class WebhookResponse(Node[ResponseSettings]):
    """Answers the webhook's caller, and passes its input on. Only a run's first answer is sent."""

    type_name = "webhookResponse"
    category = "Triggers"
    needs_singleton = False

    def __init__(self, settings: ResponseSettings, flow: Flow, location: Location) -> None:
        super().__init__(settings, flow, location)
        self._headers, self._content_type = settings.headers, settings.content_type
        self._status_code = settings.status_code

    @cached_property
    def _body(self) -> Template:
        content_type = self._content_type or (
            self._headers.written("content-type") if self._headers else None
        )
        return (self.settings.body or Body("{{input}}")).for_type(content_type)

    def check(self, check: Check) -> None:
        check.attempt(self, "body", lambda: self._body)
        if (status := self._status_code) and not status.expressions:
            check.attempt(self, "statusCode", lambda: _status(status.source))

    def body_expressions(self) -> list[Expression]:
        status = self._status_code
        has_body = not status or (not status.expressions and _status(status.source) not in WITHOUT_BODY)
        return self._body.expressions if has_body else []

    def run(self, step: Step) -> Any:
        if step.is_in_branch:  # The caller is another node, which takes the body as the result.
            return self._body.render(step)
        if step.has_responded:
            step.note = {"note": "The caller has been answered already."}
            return step.input
        content_type, headers = self._content_type, {}
        if self._headers:
            headers = _header_values(Fields.fields(self._headers, step))
            content_type = content_type or to_text(headers.get("content-type", "")) or None
        value = self._body.render(step)
        body, headers["content-type"] = write_body(value, content_type)
        if content_type and "ml" in content_type.lower():
            # HTML, XML and SVG share the editor's origin, where a script could read the operator's token.
            headers.setdefault("content-security-policy", "script-src 'none'")
        status = _status(self._status_code.render(step)) if self._status_code else 200
        if has_sealed_token(body) or (self._headers and has_sealed_token(headers)):
            named = [template.texts_inserted(step) for template in (self._body, self._headers) if template]
            value = conceal_in_replies(value, "headers", "cookies", "body")
            body, headers["content-type"] = write_body(value, content_type)
            headers = step.engine.secrets.sealer.for_caller(headers, named, is_body=False)
            body = step.engine.secrets.sealer.for_caller(body, named, is_body=True)
            if REDACTED in f"{headers}{body!r}":
                step.note = {
                    "note": "A token or cookie is [redacted]. To give it to the caller, name it in a template."
                }
        step.respond(Reply(status, headers, b"" if status in WITHOUT_BODY else body))
        return step.input


def _header_values(given: dict[str, Any]) -> dict[str, str | list[str]]:
    """The items of a list are joined with commas, except cookies, which each need a line of their own."""
    headers: dict[str, str | list[str]] = {
        name: value for name, value in _encode(given).items() if name not in _SET_BY_THE_SERVER
    }
    if "set-cookie" in headers:
        values = (value for name, value in given.items() if name.lower() == "set-cookie")
        cookies = (each for value in values for each in (value if isinstance(value, list) else [value]))
        headers["set-cookie"] = [line for each in cookies for line in _encode({"set-cookie": each}).values()]
    return headers


def _encode(headers: dict[str, Any]) -> dict[str, str]:
    return _AS_HEADERS.fields(Names({"headers": headers}))


def _status(given: Any) -> int:
    if not str(given).strip().isdecimal() or not 200 <= int(given) <= 599:
        raise HeadraceError("bad_value", f"The status code must be from 200 to 599, not {given!r:.40}.")
    return int(given)
