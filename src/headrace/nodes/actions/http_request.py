import posixpath
import re
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args
from urllib.parse import unquote

from pydantic import BeforeValidator, Field

from headrace.common.bodies import form_fields, parse_body, read_content_type, write_body
from headrace.common.errors import HeadraceError, status_is_ambiguous
from headrace.common.values import to_text
from headrace.engine.core import Engine
from headrace.engine.effects import Effect, EffectCall
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import EffectSettings
from headrace.integrations.browser.hosts import Hosts
from headrace.integrations.http import tokens
from headrace.integrations.http.cookies import cookie_of
from headrace.integrations.http.retry_after import retry_after
from headrace.integrations.http.service import http
from headrace.integrations.http.urls import origin_of, parse_url, with_query
from headrace.integrations.http.written_hosts import written_origins
from headrace.script.templates import Headers, Query, RequestBody, Template, Text, Url, as_structure, parse
from headrace.security.sealed_tokens import REDACTED, change_text, conceal
from headrace.security.secrets import SHORTEST, is_sensitive, spellings
from headrace.security.token_delivery import Delivery

if TYPE_CHECKING:
    from headrace.integrations.http.client import Request, Response

_DEFAULT_TIMEOUT = 30
Method = Literal["GET", "HEAD", "OPTIONS", "POST", "PUT", "PATCH", "DELETE"]


def _method(text: str) -> str:
    if (method := text.strip().upper()) not in get_args(Method):
        raise ValueError(f'"{text:.40}" is not one of {", ".join(get_args(Method))}')
    return method


def _as_written(given: Any) -> Any:
    return given if "{" in str(given) else _method(str(given))


def _normalized_url(url: str) -> str:
    """Normalise a URL for comparison, without its scheme and query."""
    return posixpath.normpath(unquote(re.split("[?#]", url.strip())[0].rpartition("://")[2])).casefold()


class RequestSettings(EffectSettings):
    method: Annotated[Method | Text, Field(union_mode="left_to_right"), BeforeValidator(_as_written)] = "GET"
    url: Url
    """If a template supplies its host, it cannot reach a private address unless `network.allow` lists it."""
    query: Query | None = None
    headers: Headers | None = None
    """Write credentials as `${secret.NAME}`."""
    body: RequestBody | None = None
    """Sent as JSON, unless it is text or bytes, or the Content-Type header names a form or `multipart/form-data`."""
    response_type: Literal["auto", "text", "bytes"] = "auto"
    """With `auto`, a JSON or form body is parsed."""
    accept_errors: bool = False
    """Emit a response with a status of 400 or more, instead of failing."""
    token_hosts: list[str] = Field(default_factory=list)
    """If a template supplies the host: further hosts that may receive a secret or token, such as `*.shop.example`."""


class HttpRequest(Node[RequestSettings]):
    """Sends an HTTP request. Only GET, HEAD and `idempotent` requests are repeated after being cut off."""

    type_name = "httpRequest"
    category = "Actions"
    attaches_as = "tool"
    output_fields = ("status", "headers", "body", "cookies")
    needs_singleton = False

    @property
    def written_arguments(self) -> Any:
        fields = {"query": self.settings.query, "body": self._body}
        return {name: as_structure(field.source) for name, field in fields.items() if field}

    def has_target_of(self, call: EffectCall) -> bool:
        """Whether the call goes to this node's path, whatever its templates give.

        A read of a URL that this node writes to does not count.
        """
        if call.effect.kind != "request" or (call.effect.only_reads and self.settings.method != "GET"):
            return False
        secrets = call.step.engine.secrets
        parts = (
            secrets.expand(part) if isinstance(part, str) else "\0"
            for part in parse(self.settings.url.source)
        )
        own = _normalized_url("".join(parts))
        if own == "\0":  # The whole URL is a template, so the target is unknown.
            return False
        return (
            re.fullmatch(
                ".*".join(map(re.escape, own.split("\0"))), _normalized_url(call.effect.arguments["url"])
            )
            is not None
        )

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
        check.attempt(self, "tokenHosts", lambda: Hosts(self.settings.token_hosts))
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
            defaults = {} if only_reads else {"idempotency-key": idempotency_key}
            with self._delivery(step.engine, url) as delivery:
                request = self._request(delivery, method, url, query, defaults | headers, body)
                response = await step.engine.service(http).request(request)
                response = tokens.seal_response(delivery, request, response)
                # Scrub now, because an error's message may truncate the body in the middle of a secret.
                return self._output(request, replace(response, body=step.engine.secrets.scrub(response.body)))

        arguments = self._without_short_secrets(
            step, {"method": method, "url": url, "query": query, "body": body}
        )
        origin = origin_of(parse_url(url))
        effect = Effect(
            "request", self.id, arguments, send, settings, only_reads, _DEFAULT_TIMEOUT, destination=origin
        )
        return await step.effect("request", effect)

    def _delivery(self, engine: Engine, url: str) -> Delivery:
        origin = origin_of(parse_url(url))
        is_trusted = (
            not self.settings.url.has_computed_host
            or origin in self._written_origins
            or origin in written_origins(engine.settings.env)
            or Hosts(self.settings.token_hosts).has_url(origin)
        )
        templates = (self.settings.url, self.settings.query, self.settings.headers, self._body)
        if not is_trusted and any(template and template.secrets for template in templates):
            message = f'A secret may not go to {origin}, which a template chose. To allow it, add it to "tokenHosts".'
            raise HeadraceError("token_refused", message)
        return Delivery(engine.secrets, origin, is_trusted=is_trusted)

    @cached_property
    def _written_origins(self) -> set[str]:
        return written_origins(self.flow.document.data["nodes"])

    def _request(
        self,
        delivery: Delivery,
        method: str,
        url: str,
        query: dict[str, Any],
        headers: dict[str, str],
        body: Any,
    ) -> "Request":
        from headrace.integrations.http.client import Request

        fields = [(name, to_text(value)) for name, value in form_fields(delivery.open_fields(query))]
        address = with_query(parse_url(tokens.open_url(delivery, url)), fields)
        if origin_of(address) != delivery.destination:
            raise HeadraceError("token_refused", "A token cannot be part of a URL's host.")
        headers = {name: tokens.open_header(delivery, name, value) for name, value in headers.items()}
        content, opened = None, tokens.open_body(delivery, body, headers.get("content-type", ""))
        if body is not None:
            content, headers["content-type"] = write_body(opened, headers.get("content-type"))
        is_private = opened is not body or bool(self._body and self._body.secrets)
        return Request(method, address, headers, content, self.settings.url.has_computed_host, is_private)

    def _output(self, request: "Request", response: "Response") -> dict[str, Any]:
        status, body = response.status, self._read_body(response)
        if status >= 400 and not self.settings.accept_errors:
            wait = retry_after(response.headers)
            address = origin_of(request.url) + request.url.raw_path
            said = "." if body in (None, "", b"") else f": {conceal(to_text(body)):.300}"
            raise HeadraceError(
                "http_error",
                f"{request.method} {address} answered {status}{said}",
                transient=status in (408, 429) or status >= 500,
                cut_off=response.has_acted or status_is_ambiguous(status, has_retry_after=wait is not None),
                retry_after=wait,
                status=status,
            )
        output = {"status": status, "headers": response.headers, "body": body}
        if response.cookies:
            output["headers"] = response.headers | {"set-cookie": ", ".join(response.cookies)}
            output["cookies"] = dict(map(cookie_of, response.cookies))
        return output

    def _read_body(self, response: "Response") -> Any:
        body: Any = response.body
        content_type = response.headers.get("content-type", "")
        if self.settings.response_type == "text":
            with suppress(LookupError):  # There is no such charset.
                body = body.decode(read_content_type(content_type).charset or "utf-8", "replace")
            return to_text(body).removeprefix("\ufeff")
        if self.settings.response_type == "auto":
            # The request has had its effect, so an unparsable body is emitted as bytes.
            with suppress(HeadraceError):
                return parse_body(body, content_type)
        return body

    def _without_short_secrets(self, step: Step, arguments: dict[str, Any]) -> Any:
        """Redact short secrets for the trace.

        The engine removes only longer ones, because it searches all text for them.
        """
        for template in filter(None, (self.settings.url, self.settings.query, self._body)):
            for source, name in template.secrets:
                if source == "secret" and len(value := step.reference(source, name)) < SHORTEST:
                    pattern = re.compile("|".join(map(re.escape, spellings(value))))
                    arguments = change_text(arguments, partial(pattern.sub, REDACTED))
        return arguments
