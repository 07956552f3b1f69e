"""An httpx transport that sends the provider SDKs' requests through aiohttp.

Their own transport costs several times the CPU, and scans its whole pool for each request.
"""

import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2
from yarl import URL

from headrace.llm.providers.deltas import merge_deltas

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30)
"""There is no read timeout, because keep-alives would extend it. Each call has its own deadlines."""


class Transport(httpx2.AsyncBaseTransport):
    """The connections to one address. Redirects are not followed, so that a key is never sent to another host."""

    def __init__(self, address: str) -> None:
        url = urlsplit(address)
        direct = url.hostname in ("127.0.0.1", "localhost", "::1") or proxy_bypass(url.netloc)
        self._proxy = None if direct else getproxies().get(url.scheme)
        self._tls: ssl.SSLContext | bool = httpx2.create_ssl_context() if url.scheme == "https" else True
        self._session: aiohttp.ClientSession | None = None

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if self._session is None:
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=self._tls),
                cookie_jar=aiohttp.DummyCookieJar(),
                timeout=_TIMEOUT,
            )
        with _as_httpx_errors():  # aiohttp handles compression, so that `merge_deltas` can read the events.
            response = await self._session.request(
                request.method,
                URL(str(request.url), encoded=True),
                headers=[each for each in request.headers.multi_items() if each[0] != "accept-encoding"],
                data=aiohttp.BytesPayload(request.content) if request.content else None,
                allow_redirects=False,
                proxy=self._proxy,
            )
        headers = [
            (name, value) for name, value in response.raw_headers if name.lower() != b"content-encoding"
        ]
        return httpx2.Response(response.status, headers=headers, stream=_Body(response))

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()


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
