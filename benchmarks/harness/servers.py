"""A process that speaks HTTP."""

from contextlib import suppress
from functools import cached_property
from typing import Any

import aiohttp

from benchmarks.harness.errors import BenchmarkError, expect
from benchmarks.harness.processes import Process


class Server(Process):
    first_request: tuple[str, str, object] = ("GET", "/healthz", None)
    """It counts as started once it answers this method, path and body."""

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @cached_property
    def http(self) -> aiohttp.ClientSession:
        # Servers drop a connection after five idle seconds, so let go of it first.
        return aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2))

    async def disconnect(self) -> None:
        await self.http.close()

    async def is_ready(self) -> bool:
        method, path, body = self.first_request
        with suppress(aiohttp.ClientError):
            async with self.http.request(method, path, json=body) as response:
                return response.ok
        return False

    async def request(self, method: str, path: str, **options: Any) -> Any:
        async with self.http.request(method, path, **options) as response:
            if not response.ok:
                text = await response.text()
                raise BenchmarkError(f"{self.name} answered {path} with {response.status}: {text:.500}")
            return await response.json()

    async def webhook(self, path: str, body: object) -> Any:
        return await self.request("POST", f"/webhook/{path}", json=body)

    async def exchange(self, path: str, body: object, answer: object) -> None:
        expect(await self.webhook(path, body), answer, f"{self.name}'s answer at {path}")
