"""Commands use the API of the running server.

If none is running, they open the project in their own process.
"""

import logging
import ssl
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import httpx2

from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, to_json
from headrace.project.data_folder import DataFolder
from headrace.project.layout import DATA_FOLDER, find_project

if TYPE_CHECKING:
    from headrace.runtime import Agent


class Connection:
    def __init__(self, client: httpx2.AsyncClient, agent: "Agent | None") -> None:
        self._client = client
        self.agent = agent
        """None if a server is doing the work."""

    async def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        given = {name: value for name, value in query.items() if value is not None}
        content = None if body is None else to_json(body)
        return _read(await self._client.request(method, f"/api{path}", params=given, content=content))

    async def stream(self, trigger: str, input: Any, session_id: str | None) -> AsyncIterator[dict[str, Any]]:
        if self.agent:  # The in-process transport would buffer the whole stream.
            from headrace.engine.trace import shown_event

            async for event in self.agent.stream(trigger, input, session_id=session_id):
                yield shown_event(event)
            return
        content = to_json({"trigger": trigger, "input": input, "sessionId": session_id})
        async with self._client.stream(
            "POST", "/api/runs", content=content, headers={"accept": "text/event-stream"}
        ) as response:
            if response.is_error:
                await response.aread()
                _read(response)
            async for sent in httpx2.EventSource(response):
                yield from_json(sent.data, any_size=True)


@asynccontextmanager
async def connect(project: Path, *, runs_flows: bool) -> AsyncIterator[Connection]:
    root = find_project(project)
    async with AsyncExitStack() as stack:
        agent, transport = None, None
        if server := DataFolder(root / DATA_FOLDER).server():
            url, token = server.url, server.token
        else:
            from headrace.runtime import Agent

            logging.basicConfig(format="%(message)s")
            agent = await stack.enter_async_context(
                Agent.open(root, mode="command" if runs_flows else "read")
            )
            url, token, transport = (
                "http://localhost",
                agent.asgi.command_token,
                httpx2.ASGITransport(agent.asgi),
            )
        client = httpx2.AsyncClient(
            base_url=url,
            headers={"authorization": f"Bearer {token}"},
            transport=transport,
            timeout=None,
            trust_env=False,
            verify=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),  # It is plain HTTP, so load no certificates.
        )
        try:
            yield Connection(await stack.enter_async_context(client), agent)
        except httpx2.TransportError as error:
            raise HeadraceError("unavailable", f"The server at {url} stopped answering: {error}") from None


def _read(response: httpx2.Response) -> Any:
    if response.status_code == 500:
        raise HeadraceError("internal", "The server failed. Its log says why.")
    if response.status_code == 204:
        return None
    body = from_json(response.content, any_size=True)
    if response.is_error:
        raise HeadraceError("usage" if response.status_code == 422 else body["code"], body["error"])
    return body
