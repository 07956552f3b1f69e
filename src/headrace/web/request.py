"""An HTTP request as the application sees it, from Headrace's own server or from an ASGI server that mounts it."""

import asyncio
import math
import re
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from typing import Any, Literal, Protocol

from msgspec import Struct

from headrace.common.errors import HeadraceError
from headrace.common.values import to_json

Headers = dict[str, str]
"""A request's headers, by lower-case name. Repeated headers are joined, which HTTP defines as equivalent."""
ResponseHeaders = Mapping[str, str | list[str]]
"""A response's headers, by lower-case name. A list is sent as one line for each item, as Set-Cookie needs."""
Work = Coroutine[Any, Any, None] | None
Handler = Callable[["Request"], Work]
"""A handler responds once, at any time. Like a node, it returns a coroutine only if it has to wait."""
Sink = Callable[[bytes], None]

STATUS_OF = {
    "already_delivered": 200,  # With any other status, the sender would try again.
    "bad_request": 400,
    "too_deep": 400,
    "unauthorized": 401,
    "unknown_visitor": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "request_timeout": 408,
    "conflict": 409,
    "too_large": 413,
    "unsupported_encoding": 415,
    "key_reused": 422,
    "overloaded": 429,
    "rate_limited": 429,
    "headers_too_large": 431,
    "unavailable": 503,
}
JSON = {"content-type": "application/json"}
ON_EVERY_ANSWER = {"x-content-type-options": "nosniff"}
SMALL_BYTES = 16 * 1024
"""Each connection may buffer this much of a request. Anything more counts against a budget that all share."""

_HOST = re.compile(r"[\w.:\[\]-]+")
_PREFIX = re.compile(r"(/[\w.~%@+-]+)+")
_UNAVAILABLE = (
    "The service is unavailable just now. A request with an Idempotency-Key can safely be sent again."
)


class Exchange(Protocol):
    """The server's side of one request. An answer goes whole with `respond`, or in parts from `begin` to `end`."""

    def receive_body(self, sink: Sink) -> asyncio.Future[None]:
        """Pass each part to `sink` as it arrives, until the body ends, `sink` raises or the future is cancelled."""

    def respond(self, status: int, headers: ResponseHeaders, body: bytes) -> None: ...
    def begin(self, status: int, headers: ResponseHeaders) -> None: ...
    async def write(self, part: bytes) -> None: ...
    def end(self) -> None: ...
    async def until_over(self) -> None:
        """Wait until the response has ended, or the caller has disconnected."""

    def hold(self) -> float:
        """Ask to keep a stream open that is mostly idle, and that its client opens again whenever it ends.

        Returns the seconds for which it may stay, which is 0 if there is no room. Stopping does not wait for it.
        """


class Principal(Struct, frozen=True):
    """The authenticated identity of a request's sender."""

    kind: Literal["admin", "client", "caller"]
    """An `admin` has the server's token, a `client` a scoped token, and a `caller` a trigger's credentials."""
    claims: dict[str, Any] = {}
    """What is known of a caller, such as the claims of a JWT."""


class Request(Struct):
    exchange: Exchange
    method: str
    path: str
    """The decoded path, without `root`."""
    raw_path: bytes
    query: bytes
    headers: Headers
    listening_on: str
    client: str | None
    """The caller's address, as a trusted proxy reports it if there is one. None if it is not known."""
    is_local: bool
    """True if the request came directly from loopback, through no proxy."""
    body: bytes = b""
    is_read: bool = False
    """Whether `body` has been read. This is always true when a route's handler is called."""
    root: str = ""
    """The prefix that the application is mounted under."""
    scheme: str = "http"
    public_url: str | None = None
    principal: Principal | None = None
    """The authenticated sender, or None if the route has no authentication."""
    params: dict[str, str] | None = None
    """The values of the `:name` parts of its route, if there are any."""
    cors_headers: Headers | None = None
    """The CORS headers, which let another site's page read the response."""
    release: Callable[[], None] | None = None
    """Set if the body is large. It counts against the server's budget until this is called or the handler ends."""

    @property
    def is_public(self) -> bool:
        """Whether anybody could have sent the request: it is not authenticated, and is not from this machine."""
        return self.principal is None and not self.is_local

    @property
    def base_url(self) -> str:
        """Where the caller reaches this server. A caller who forges these headers misleads only itself."""
        if self.public_url:
            return self.public_url
        scheme, host, prefix = (
            self.headers.get(f"x-forwarded-{name}", "").partition(",")[0].strip()
            for name in ("proto", "host", "prefix")
        )
        scheme = "https" if scheme.lower() == "https" else self.scheme
        host = host if _HOST.fullmatch(host) else self.headers.get("host", "localhost")
        prefix = f"/{prefix.strip('/')}"
        is_missing = _PREFIX.fullmatch(prefix) and not f"{self.root}/".startswith(f"{prefix}/")
        return f"{scheme}://{host}{prefix if is_missing else ''}{self.root}"

    def respond(self, status: int, headers: ResponseHeaders, body: bytes = b"") -> None:
        self.exchange.respond(
            status, {**headers, **self.cors_headers} if self.cors_headers else headers, body
        )

    def begin(self, status: int, headers: ResponseHeaders) -> None:
        self.exchange.begin(status, {**headers, **(self.cors_headers or {})})

    def respond_json(self, status: int, value: Any) -> None:
        self.respond(status, JSON, to_json(value))

    def refuse(self, error: HeadraceError) -> None:
        status, body, headers = describe(self.disclosable(error))
        self.respond(status, JSON | headers, to_json(body))

    def disclosable(self, error: HeadraceError) -> HeadraceError:
        """The error as this caller may see it.

        The message of an outage is replaced, because it can name hosts, users and files.
        """
        is_operator = self.is_local or (self.principal is not None and self.principal.kind == "admin")
        if error.code != "unavailable" or is_operator:
            return error
        return HeadraceError(error.code, _UNAVAILABLE)


def join_repeated(lines: Iterable[tuple[str, str]]) -> Headers:
    headers: Headers = {}
    for name, value in lines:
        separator = "; " if name == "cookie" else ", "
        headers[name] = f"{headers[name]}{separator}{value}" if name in headers else value
    return headers


def header_pairs(headers: ResponseHeaders) -> Iterator[tuple[bytes, bytes]]:
    """Yield a name and a value for each header line to send."""
    for name, values in headers.items():
        for value in [values] if isinstance(values, str) else values:
            if "\r" in name + value or "\n" in name + value:
                raise ValueError("A header holds a line break.")
            yield name.encode(), value.encode()


def describe(error: HeadraceError) -> tuple[int, dict[str, Any], Headers]:
    """An error's status, body and headers."""
    status = STATUS_OF.get(error.code, 400)
    headers = {"retry-after": str(math.ceil(error.retry_after or 1))} if status in (429, 503) else {}
    headers |= {
        name.replace("_", "-"): str(error.details[name])
        for name in ("allow", "www_authenticate")
        if name in error.details
    }
    return status, {"error": error.message, "code": error.code}, headers
