from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, Field

from headrace.bodies import parse_body, write_body
from headrace.engine.core import Engine
from headrace.engine.effects import Effect
from headrace.engine.step import Step
from headrace.errors import HeadraceError
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.network.policy import Policy
from headrace.script.templates import Headers, Query, RequestBody, Template, Text, Url
from headrace.secrets import is_sensitive
from headrace.values import to_text

if TYPE_CHECKING:
    from headrace.network.http import Http, Response

_DEFAULT_TIMEOUT = 30
Method = Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]


def _method(text: str) -> str:
    if (method := text.strip().upper()) not in get_args(Method):
        raise ValueError(f'"{text:.40}" is not one of {", ".join(get_args(Method))}')
    return method


def _as_written(given: Any) -> Any:
    return given if "{" in str(given) else _method(str(given))


def http(engine: Engine) -> "Http":
    from headrace.network.http import Http

    return Http(Policy(engine.settings.network.allow))


class RequestSettings(EffectSettings):
    method: Annotated[Method | Text, Field(union_mode="left_to_right"), BeforeValidator(_as_written)] = "GET"
    url: Url
    """If a template makes its host, it cannot reach a private address unless `network.allow` lists it."""
    query: Query | None = None
    headers: Headers | None = None
    """Write credentials as `${secret.NAME}`."""
    body: RequestBody | None = None
    """Sent as JSON, unless it is text or bytes, or the Content-Type header names a form."""
    response_type: Literal["auto", "text", "bytes"] = "auto"
    """With `auto`, a body that is JSON or a form comes parsed."""
    accept_errors: bool = False
    """Emit a response with a status of 400 or more, instead of failing."""


class HttpRequest(Node[RequestSettings]):
    """Sends an HTTP request. Only GET, HEAD and `idempotent` requests are repeated after being cut off."""

    type_name = "httpRequest"
    category = "Actions"
    attaches_as = "tool"
    output_fields = ("status", "headers", "body")

    @cached_property
    def _body(self) -> Template | None:
        headers = self.settings.headers
        return self.settings.body and self.settings.body.for_type(
            headers.written("content-type") if headers else None
        )

    def check(self, check: Check) -> None:
        if not self.settings.url.source.lstrip().lower().startswith(("http://", "https://", "{", "${")):
            self.error("the URL must start with http:// or https://.", "url")
        check.attempt(self, "body", lambda: self._body)
        written = self.settings.headers.source if self.settings.headers else {}
        for name, value in written.items() if isinstance(written, dict) else ():
            if is_sensitive(name) and "{{" not in str(value) and "{memory." not in str(value):
                check.secret(self, f"headers.{name}", str(value))

    async def run(self, step: Step) -> Any:
        settings = self.settings
        try:
            method = (
                settings.method if isinstance(settings.method, str) else _method(settings.method.render(step))
            )
        except ValueError as error:
            raise HeadraceError("bad_value", f"The method {error}.") from None
        url = settings.url.render(step)
        query = settings.query.fields(step) if settings.query else {}
        headers = settings.headers.fields(step) if settings.headers else {}
        body = self._body.render(step) if self._body else None
        only_reads = method in ("GET", "HEAD", "OPTIONS")

        async def send(idempotency_key: str) -> dict[str, Any]:
            content, defaults = None, {} if only_reads else {"idempotency-key": idempotency_key}
            if body is not None:
                content, defaults["content-type"] = write_body(body, headers.get("content-type"))
            response = await step.engine.service(http).request(
                method,
                url,
                _as_query(query),
                defaults | headers,
                content,
                is_computed=settings.url.has_computed_host,
            )
            return self._output(response._replace(body=step.engine.secrets.scrub(response.body)), method, url)

        arguments = {"method": method, "url": url, "query": query, "body": body}
        return await step.effect(
            "request", Effect("request", self.id, arguments, send, settings, only_reads, _DEFAULT_TIMEOUT)
        )

    def _output(self, response: "Response", method: str, url: str) -> dict[str, Any]:
        body: Any = response.body
        if self.settings.response_type == "text":
            with suppress(LookupError):  # There is no such charset.
                body = body.decode(response.charset or "utf-8", "replace")
            body = to_text(body).removeprefix("\ufeff")
        elif self.settings.response_type == "auto":
            with suppress(HeadraceError):  # The request has had its effect, so the flow gets what came.
                body = parse_body(body, response.headers.get("content-type", ""))
        status = response.status
        if status >= 400 and not self.settings.accept_errors:
            message = f"{method} {url.partition('?')[0]} answered {status}: {to_text(body):.300}"
            may_pass = status in (408, 429) or status >= 500
            raise HeadraceError(
                "http_error",
                message,
                transient=may_pass,
                cut_off=status == 504 or response.has_acted,
                status=status,
            )
        headers = {name: value for name, value in response.headers.items() if not is_sensitive(name)}
        return {"status": status, "headers": headers, "body": body}


def _as_query(query: dict[str, Any]) -> dict[str, list[str]]:
    lists = {name: value if isinstance(value, list) else [value] for name, value in query.items()}
    return {name: [to_text(each) for each in values if each is not None] for name, values in lists.items()}
