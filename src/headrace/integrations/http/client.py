"""An HTTP client that distinguishes a failed connection from a lost response, and never resends a request by itself."""

from dataclasses import dataclass, replace
from typing import Any

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from headrace.common import limits
from headrace.common.errors import HeadraceError, status_is_ambiguous
from headrace.integrations.http.cookies import add_cookies, cookie_of
from headrace.integrations.http.policy import AddressPolicy
from headrace.integrations.http.urls import origin_of, parse_url

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_KEEP_ALIVE = 2
"""This is shorter than servers' keep-alive, because a request on a connection that a server has just closed has
an unknown outcome.
"""
_LONGEST_HEADER = 256 * 1024
_MOST_HEADERS = 256
_SET_BY_THE_CLIENT = ("content-length", "transfer-encoding")
_ABOUT_THE_BODY = ("content-type", "content-encoding", "content-language", "idempotency-key")
_FOR_ANY_HOST = (*_ABOUT_THE_BODY, "accept", "accept-language", "range", "user-agent")


@dataclass(frozen=True)
class Request:
    method: str
    url: URL
    headers: dict[str, str]
    """The header names are in lower case."""
    body: bytes | None
    is_computed: bool
    """True if the author did not write the host, so the address policy applies."""
    has_private_body: bool = False
    """True if the body holds a credential, which no redirect may take to another host."""


@dataclass(frozen=True)
class Response:
    status: int
    headers: dict[str, str]
    """All headers except `Set-Cookie`."""
    cookies: list[str]
    """The `Set-Cookie` lines, including those of the redirects that were followed."""
    body: bytes
    url: URL
    """Where the redirects ended."""
    has_acted: bool = False
    """True if the original request was accepted, and this response is only the page that it redirected to."""


class HttpClient:
    def __init__(self, policy: AddressPolicy) -> None:
        self._trusted = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE), trust_env=True)
        self._guarded = _session(_GuardedConnector(policy), trust_env=False)

    async def request(self, request: Request) -> Response:
        first, has_acted = request, False
        cookies: dict[str, str] = {}
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                response = await self._send(request)
                if _is_same_server(first.url, request.url):
                    cookies |= {cookie_of(line)[0]: line for line in response.cookies}
                if response.status not in _REDIRECTS or "location" not in response.headers:
                    return replace(response, cookies=[*cookies.values()], has_acted=has_acted)
                # Set this first, because the request was accepted even if the location cannot be parsed.
                has_acted |= response.status == 303 or (response.status, request.method) == (302, "POST")
                request = _redirected(request, response)
                has_acted |= request.method != first.method
            raise HeadraceError(
                "http_error", f"{request.url.host} redirected more than {_MOST_REDIRECTS} times."
            )
        except HeadraceError as error:
            error.cut_off |= has_acted
            raise

    async def close(self) -> None:
        await self._trusted.close()
        await self._guarded.close()

    async def _send(self, request: Request) -> Response:
        session, url = self._guarded if request.is_computed else self._trusted, request.url
        headers = {name: value for name, value in request.headers.items() if name not in _SET_BY_THE_CLIENT}
        try:
            async with session.request(
                request.method, url, headers=headers, data=request.body, allow_redirects=False
            ) as response:
                cookies = [_readable(line) for line in response.headers.getall("set-cookie", ())]
                return Response(
                    response.status, _headers_of(response), cookies, await _body_of(response), url
                )
        except aiohttp.ClientError as error:
            raise _explain(error, url) from None
        except ValueError as error:
            raise _unsendable(error, url) from None


def _redirected(request: Request, response: Response) -> Request:
    url = parse_url(response.headers["location"], request.url)
    method, headers, body = request.method, request.headers, request.body
    if _becomes_a_get(request, response.status, url):
        method, body = "GET", None
        headers = {name: value for name, value in headers.items() if name not in _ABOUT_THE_BODY}
    if _is_same_server(request.url, url):
        if response.cookies:  # A login sets its cookie on the redirect, and the next page needs it.
            cookie = add_cookies(headers.get("cookie", ""), dict(map(cookie_of, response.cookies)))
            headers = headers | {"cookie": cookie}
        return replace(request, method=method, url=url, headers=headers, body=body)
    if body and request.has_private_body:
        message = f"{request.url.host} redirected to {origin_of(url)}, and the body holds a credential."
        raise HeadraceError("address_refused", f"{message} If you trust that host, use its URL directly.")
    # The author chose only the first host, so another host gets only the harmless headers.
    headers = {name: value for name, value in headers.items() if name in _FOR_ANY_HOST}
    return Request(method, url, headers, body, is_computed=True)


def _becomes_a_get(request: Request, status: int, target: URL) -> bool:
    if status == 303:
        return request.method != "HEAD"
    # A server that only redirects to https, or adds a final slash, has not read the POST. A GET would lose it.
    is_respelled = (
        status == 301
        and target != request.url
        and _is_same_server(request.url, target)
        and target.raw_path.rstrip("/") == request.url.raw_path.rstrip("/")
    )
    return request.method == "POST" and status in (301, 302) and not is_respelled


def _is_same_server(url: URL, target: URL) -> bool:
    is_upgrade = (url.port, target.port, target.scheme) == (80, 443, "https") and url.host == target.host
    return is_upgrade or origin_of(url) == origin_of(target)


async def _body_of(response: aiohttp.ClientResponse) -> bytes:
    """Read the body. A broken body is ignored if the status shows that the request had no effect."""
    is_refusal = response.status >= 400 and not status_is_ambiguous(
        response.status, has_retry_after="retry-after" in response.headers
    )
    content = bytearray()
    try:
        async for chunk in response.content.iter_any():
            content += chunk
            if len(content) > limits.RESPONSE_BYTES:
                message = (
                    f"{response.url.host} answered with more than {limits.RESPONSE_BYTES // limits.MIB} MiB."
                )
                raise HeadraceError("too_large", message, cut_off=not is_refusal)
    except aiohttp.ClientError:
        if not is_refusal:
            raise
    return bytes(content)


class _GuardedConnector(aiohttp.TCPConnector):
    def __init__(self, policy: AddressPolicy) -> None:
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE)
        self._policy = policy

    async def _resolve_host(self, host: str, port: int, traces: Any = None) -> list[ResolveResult]:
        """Apply the policy here and not in a resolver, because aiohttp skips its resolver for an IP address."""
        return [
            {"hostname": host, "host": address, "port": port, "family": 0, "proto": 0, "flags": 0}
            for address in await self._policy.resolve(host, port)
        ]


def _session(connector: aiohttp.TCPConnector, *, trust_env: bool) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=aiohttp.ClientTimeout(sock_connect=10),
        middlewares=[_fail_instead_of_resending],
        trust_env=trust_env,
        skip_auto_headers=["content-type"],
        max_line_size=_LONGEST_HEADER,
        max_field_size=_LONGEST_HEADER,
        max_headers=_MOST_HEADERS,
    )


async def _fail_instead_of_resending(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """Raise a HeadraceError when a connection drops, because aiohttp would silently send a PUT or DELETE again."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _explain(error, request.url) from None


def _headers_of(response: aiohttp.ClientResponse) -> dict[str, str]:
    """The response's headers. The values of a repeated header are joined with commas."""
    names = dict.fromkeys(name.lower() for name in response.headers)
    return {
        name: _readable(", ".join(dict.fromkeys(response.headers.getall(name))))
        for name in names
        if name != "set-cookie"
    }


def _readable(value: str) -> str:
    """Decode a header as Latin-1, HTTP's original encoding, if it is not valid UTF-8."""
    raw = value.encode(errors="surrogateescape")
    return value if raw.decode(errors="replace") == value else raw.decode("latin-1")


def _explain(error: aiohttp.ClientError, url: URL) -> HeadraceError:
    if isinstance(error, aiohttp.InvalidURL):
        return _unsendable(error, url)
    never_left = aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError | aiohttp.ClientHttpProxyError
    if isinstance(error, never_left):
        return HeadraceError(
            "connection_failed", f"{url.host_port_subcomponent} cannot be reached: {error}", transient=True
        )
    message = f"The connection to {url.host_port_subcomponent} was lost: {error}"
    return HeadraceError("connection_lost", message, transient=True, cut_off=True)


def _unsendable(error: Exception, url: URL) -> HeadraceError:
    return HeadraceError("bad_value", f"The request to {url.host} cannot be sent: {error}")
