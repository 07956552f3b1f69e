"""HTTP requests that tell a failure to connect from an answer that never came, and never resend by themselves."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from aiohttp.abc import ResolveResult
from yarl import URL

from headrace import limits
from headrace.errors import HeadraceError
from headrace.network.policy import Policy

_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)
_KEEP_ALIVE = 2
"""Shorter than servers' own, because a request on a connection that they have just closed has an unknown outcome."""


class Response(NamedTuple):
    status: int
    headers: dict[str, str]
    body: bytes
    charset: str | None
    has_acted: bool = False
    """The request was accepted, and this is only the page that it led to."""


class Http:
    def __init__(self, policy: Policy) -> None:
        self._trusted = _session(aiohttp.TCPConnector(limit=0, keepalive_timeout=_KEEP_ALIVE), trust_env=True)
        self._guarded = _session(_GuardedConnector(policy), trust_env=False)

    async def request(
        self,
        method: str,
        address: str,
        query: Mapping[str, Any],
        headers: Mapping[str, str],
        body: bytes | None,
        *,
        is_computed: bool,
    ) -> Response:
        url = _parse(address, URL()).extend_query(query)
        has_acted = False
        try:
            for _ in range(_MOST_REDIRECTS + 1):
                session = self._guarded if is_computed else self._trusted
                response = await self._send(session, method, url, headers, body)
                if response.status not in _REDIRECTS or "location" not in response.headers:
                    return response._replace(has_acted=has_acted)
                if response.status < 307 and method not in ("GET", "HEAD"):
                    method, body, has_acted = "GET", None, True
                target = _parse(response.headers["location"], url)
                # The author chose the first host only, and trusted it with the headers.
                if target.origin() != url.origin():
                    is_computed = True
                    headers = {name: headers[name] for name in headers.keys() & {"content-type", "accept"}}
                url = target
            raise HeadraceError("http_error", f"{url.host} redirected more than {_MOST_REDIRECTS} times.")
        except HeadraceError as error:
            error.cut_off |= has_acted
            raise

    async def close(self) -> None:
        await self._trusted.close()
        await self._guarded.close()

    async def _send(
        self,
        session: aiohttp.ClientSession,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: bytes | None,
    ) -> Response:
        try:
            async with session.request(
                method, url, headers=headers, data=body, allow_redirects=False
            ) as response:
                content = bytearray()
                async for chunk in response.content.iter_any():
                    content += chunk
                    if len(content) > limits.RESPONSE_BYTES:
                        size = limits.RESPONSE_BYTES // limits.MIB
                        raise HeadraceError(
                            "too_large", f"{url.host} answered with more than {size} MiB.", cut_off=True
                        )
                return Response(response.status, _headers_of(response), bytes(content), response.charset)
        except ValueError as error:
            raise HeadraceError("bad_value", f"The request to {url.host} cannot be sent: {error}") from None
        except aiohttp.ClientError as error:
            raise _explain(error, url) from None


class _GuardedConnector(aiohttp.TCPConnector):
    def __init__(self, policy: Policy) -> None:
        super().__init__(limit=0, keepalive_timeout=_KEEP_ALIVE)
        self._policy = policy

    async def _resolve_host(self, host: str, port: int, traces: Any = None) -> list[ResolveResult]:
        """A resolver would not do, because aiohttp skips it for a host that is written as an address."""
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
    )


async def _fail_instead_of_resending(
    request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
) -> aiohttp.ClientResponse:
    """When a connection drops, aiohttp would quietly send a PUT or DELETE again."""
    try:
        return await send(request)
    except aiohttp.ClientError as error:
        raise _explain(error, request.url) from None


def _headers_of(response: aiohttp.ClientResponse) -> dict[str, str]:
    """A repeated header stands for a list of its values."""
    return {
        name.lower(): ", ".join(dict.fromkeys(response.headers.getall(name))) for name in response.headers
    }


def _explain(error: aiohttp.ClientError, url: URL) -> HeadraceError:
    if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
        return HeadraceError(
            "connection_failed", f"{url.host_port_subcomponent} cannot be reached: {error}", transient=True
        )
    message = f"The connection to {url.host_port_subcomponent} was lost: {error}"
    return HeadraceError("connection_lost", message, transient=True, cut_off=True)


def _parse(address: str, base: URL) -> URL:
    try:
        url = base.join(URL(address.strip()))
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise HeadraceError("bad_value", f'"{address:.100}" is not an http or https URL.')
    return url
