"""A request as the application sees it, whether it came from Headrace's own server or one that it is mounted in."""

from collections.abc import Callable, Coroutine
from functools import lru_cache
from typing import Any, Protocol

from msgspec import Struct

from headrace import limits
from headrace.errors import HeadraceError
from headrace.values import to_json

Headers = dict[str, str]
"""By their names in lower case."""
Work = Coroutine[Any, Any, None] | None
Handler = Callable[["Request"], Work]
"""It answers once, at any time. As with a node, it returns a coroutine only if it waits."""

STATUS_OF = {
    "bad_request": 400,
    "too_deep": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "not_found": 404,
    "method_not_allowed": 405,
    "conflict": 409,
    "too_large": 413,
    "key_reused": 422,
    "overloaded": 429,
    "headers_too_large": 431,
    "unavailable": 503,
}
JSON = {"content-type": "application/json"}
ON_EVERY_ANSWER = {"x-content-type-options": "nosniff"}


class Responder(Protocol):
    """Sends an answer whole with `respond`, or in parts from `begin` to `end`."""

    def respond(self, status: int, headers: Headers, body: bytes) -> None: ...
    def begin(self, status: int, headers: Headers) -> None: ...
    async def write(self, part: bytes) -> None: ...
    def end(self) -> None: ...
    async def until_over(self) -> None:
        """Until the answer has ended, or the caller has hung up."""


class Request(Struct):
    responder: Responder
    method: str
    path: str
    """Decoded, and without `root`."""
    raw_path: bytes
    query: bytes
    headers: Headers
    body: bytes
    listening_on: str
    root: str = ""
    """The prefix that the application is mounted under."""
    scheme: str = "http"
    permissions: Headers | None = None
    """What lets another site's page read the answer."""

    def respond(self, status: int, headers: Headers, body: bytes = b"") -> None:
        self.responder.respond(status, headers | self.permissions if self.permissions else headers, body)

    def begin(self, status: int, headers: Headers) -> None:
        self.responder.begin(status, headers | (self.permissions or {}))

    def respond_json(self, status: int, value: Any) -> None:
        self.respond(status, JSON, to_json(value))

    def refuse(self, error: HeadraceError) -> None:
        status, body, headers = describe(error)
        self.respond(status, JSON | headers, to_json(body))


def add_header(headers: Headers, name: bytes, value: bytes) -> None:
    """One that is repeated reads as a list."""
    key, text = _header_name(name), value.decode("utf-8", "replace").rstrip()
    headers[key] = f"{headers[key]}, {text}" if key in headers else text


@lru_cache(maxsize=512)
def _header_name(name: bytes) -> str:
    return name.decode().lower()


def header_lines(headers: Headers) -> bytes:
    lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    if not lines.count("\n") == lines.count("\r") == len(headers):
        raise ValueError("A header holds a line break.")
    return lines.encode()


def too_large() -> HeadraceError:
    return HeadraceError("too_large", f"The body is larger than {limits.BODY_BYTES // limits.MIB} MiB.")


def describe(error: HeadraceError) -> tuple[int, dict[str, Any], Headers]:
    """An error's status, body and headers."""
    status = STATUS_OF.get(error.code, 400)
    headers = {"retry-after": "1"} if status in (429, 503) else {}
    headers |= {
        name.replace("_", "-"): str(error.details[name])
        for name in ("allow", "www_authenticate")
        if name in error.details
    }
    return status, {"error": error.message, "code": error.code}, headers
