"""An httpx transport that sends the provider SDKs' requests through aiohttp.

Their own transport costs several times the CPU, and scans its whole pool for each request.
"""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, contextmanager
from contextvars import ContextVar
from typing import Any
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from headrace.common.values import from_json, to_json
from headrace.llm.providers.deltas import merge_deltas

_SET_BY_AIOHTTP = ("accept-encoding", "content-length")
_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30)
"""There is no read timeout, because keep-alives would extend it. Each call has its own deadlines."""
EXTRA_BODY: ContextVar[dict[str, Any] | None] = ContextVar("extra_body", default=None)
"""Fields to add to the request that this task sends next, for an SDK that has no way to add them."""


class Transport(httpx2.AsyncBaseTransport):
    """The connections to one address. Redirects are not followed, so that a key is never sent to another host."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address)
        direct = url.hostname in ("127.0.0.1", "localhost", "::1") or proxy_bypass(url.netloc)
        proxy = None if direct else getproxies().get(url.scheme)
        self._proxy = f"http://{proxy}" if proxy and "://" not in proxy else proxy
        self.on_close = AsyncExitStack()
        """Closes the connections that an SDK keeps by itself."""
        self._tls: ssl.SSLContext | bool = httpx2.create_ssl_context() if url.scheme == "https" else True
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=_TIMEOUT,
            )
        content = request.content
        if extra := EXTRA_BODY.get():
            content = to_json(merged(from_json(content), extra))
        with _as_httpx_errors():  # aiohttp handles compression, so that `merge_deltas` can read the events.
            response = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=[each for each in request.headers.multi_items() if each[0] not in _SET_BY_AIOHTTP],
                data=aiohttp.BytesPayload(content) if content else None,
                allow_redirects=False,
                proxy=self._proxy,
            )
        headers = [
            (name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"
        ]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))

    async def aclose(self) -> None:
        await self.on_close.aclose()
        if self._session:
            await self._session.close()


def merged(body: dict[str, Any], extra: dict[str, Any]) -> dict[str, Any]:
    """Objects are merged key by key, and any other value is replaced."""
    return body | {
        name: merged(body[name], value)
        if isinstance(value, dict) and isinstance(body.get(name), dict)
        else value
        for name, value in extra.items()
    }


class _Body(httpx2.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def __aiter__(self) -> AsyncIterator[bytes]:
        has_events = self._response.headers.get("content-type", "").startswith("text/event-stream")
        with _as_httpx_errors():
            while chunk := await self._response.content.readany():
                yield merge_deltas(chunk) if has_events else chunk

    async def aclose(self) -> None:
        self._response.release()


@contextmanager
def _as_httpx_errors() -> Iterator[None]:
    try:
        yield
    except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
        raise httpx2.ConnectError(str(error)) from error
    except aiohttp.ClientError as error:
        raise httpx2.ReadError(str(error)) from error
