"""One connection to an MCP server. It distinguishes a call that was never sent from one whose response was lost."""

import asyncio
import base64
import logging
import os
import threading
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from headrace.common import limits
from headrace.common.errors import HeadraceError, status_is_ambiguous
from headrace.common.values import pack
from headrace.config.mcp import McpServerSettings
from headrace.integrations.http.retry_after import retry_after

log = logging.getLogger("headrace")
MOST_TOOLS = 1000
LISTING_SECONDS = 60
_LAST_LINES = 3
_KEEP_ALIVE = 2
"""This is shorter than servers' keep-alive, because a call on a connection that a server has just closed has an
unknown outcome.
"""
_NO_ANSWER = (types.CONNECTION_CLOSED, types.REQUEST_TIMEOUT)
"""The error codes for a lost response. A server that is a proxy for another passes them on."""
_SERVER_ERRORS = (types.INTERNAL_ERROR, 0)
"""The error codes that correspond to HTTP 500. Servers built on the Python SDK also use 0."""


@dataclass
class _HttpStatus:
    """The status of a caller's latest HTTP request, which the SDK does not pass on."""

    status: int | None = None
    retry_after: float | None = None

    @property
    def leaves_doubt(self) -> bool:
        return status_is_ambiguous(self.status or 0, has_retry_after=self.retry_after is not None)

    @property
    def was_accepted(self) -> bool:
        return self.status is not None and self.status < 300

    def __str__(self) -> str:
        return f" (HTTP {self.status})" if self.status and self.status >= 400 else ""


_post: ContextVar[_HttpStatus] = ContextVar("post")
"""The SDK sends each request in its caller's context, so concurrent calls each have their own value."""


class Connection:
    def __init__(self, name: str, settings: McpServerSettings, folder: Path) -> None:
        """The references in `settings` must already be expanded."""
        self._name = name
        self._settings = settings
        self._folder = folder
        self._client: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._should_close = asyncio.Event()
        self._listing: list[dict[str, Any]] = []
        self._listed_until = 0.0
        self._calls = 0
        self._is_retired = False
        self._from_process: Any = None
        self._last_lines: deque[str] = deque(maxlen=_LAST_LINES)
        # The SDK's task groups must be entered and left by the same task, so the connection has a task of its own.
        self.task = asyncio.create_task(self._hold_open())

    @property
    def is_usable(self) -> bool:
        has_exited = self._from_process is not None and not self._from_process.statistics().open_send_streams
        return not (self._is_retired or has_exited or self.task.done())

    async def ready(self) -> Client:
        return await asyncio.shield(self._client)

    def retire(self) -> None:
        """Accept no more calls, and close when the calls in progress have ended."""
        self._is_retired = True
        if not self._calls:
            self._should_close.set()

    def close(self) -> None:
        self._should_close.set()
        if not self._client.done():
            self.task.cancel()

    async def tools(self, now: float) -> list[dict[str, Any]]:
        if now >= self._listed_until:
            self._listing, self._listed_until = await self._list(), now + LISTING_SECONDS
        return self._listing

    async def _list(self) -> list[dict[str, Any]]:
        client = await self.ready()
        tools: dict[str, types.Tool] = {}
        cursor: str | None = None
        followed = {cursor}
        with self._calling("the list of tools"):
            while max(len(tools), len(followed)) <= MOST_TOOLS:
                page = await client.list_tools(cursor=cursor)
                tools |= {tool.name: tool for tool in page.tools}
                # An empty cursor is valid too. A server that uses it to mean "no more" only repeats a page.
                if (cursor := page.next_cursor) in followed:
                    break
                followed.add(cursor)
        if max(len(tools), len(followed)) > MOST_TOOLS:
            raise HeadraceError("too_large", f'The MCP server "{self._name}" lists over {MOST_TOOLS} tools.')
        return [
            {"name": tool.name, "description": tool.description or "", "parameters": tool.input_schema}
            for tool in tools.values()
        ]

    async def _on_message(self, message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._listed_until = 0

    async def call(self, tool: str, arguments: dict[str, Any], idempotency_key: str) -> dict[str, Any]:
        client = await self.ready()
        meta: Any = {"headrace/idempotencyKey": idempotency_key}
        with self._calling(tool):
            result = await client.call_tool(tool, arguments, meta=meta)
        output = _output(result)
        if result.is_error:
            raise HeadraceError("tool_error", f"{tool} failed: {output['text']:.2000}", transient=True)
        if len(pack(output)) > limits.RESPONSE_BYTES:
            size = limits.RESPONSE_BYTES // limits.MIB
            raise HeadraceError("too_large", f"{tool} answered with more than {size} MiB.", cut_off=True)
        return output

    @contextmanager
    def _calling(self, what: str) -> Iterator[None]:
        server = f'The MCP server "{self._name}"'
        self._calls += 1
        token = _post.set(post := _HttpStatus())
        try:
            yield
        except SessionNotFoundError:
            self._is_retired = True
            raise HeadraceError(
                "session_lost", f"{server} has forgotten the session.", transient=True
            ) from None
        except ConnectionClosedError as error:
            self._is_retired = True
            # The SDK also connects to resume the response to a call that was sent earlier.
            if (
                isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout)
                and not post.was_accepted
            ):
                raise self._unreachable(error.__cause__) from None
            message = f"{server} disconnected before it answered. {' '.join(self._last_lines)}".strip()
            raise HeadraceError("connection_lost", message, transient=True, cut_off=True) from None
        except MCPError as error:
            is_unreadable = post.was_accepted and error.code in (types.PARSE_ERROR, types.INVALID_REQUEST)
            # The SDK also gives INTERNAL_ERROR to any HTTP error that has no JSON-RPC body.
            is_server_error = error.code in _SERVER_ERRORS and (post.status is None or post.was_accepted)
            is_cut_off = is_unreadable or is_server_error or post.leaves_doubt or error.code in _NO_ANSWER
            verb = "gave no usable answer to" if is_cut_off else "refused"
            message = f"{server} {verb} {what}: {error.message:.2000}{post}"
            raise HeadraceError(
                "tool_error", message, transient=True, cut_off=is_cut_off, retry_after=post.retry_after
            ) from None
        except asyncio.CancelledError:
            # The call has timed out. A server that hangs would also hang the next call, so the connection is retired.
            self._is_retired = True
            raise
        finally:
            _post.reset(token)
            self._calls -= 1
            if self._is_retired:
                self.retire()

    async def _hold_open(self) -> None:
        _post.set(_HttpStatus())
        transport = self._over_http() if self._settings.url else self._over_stdio()
        try:
            async with asyncio.timeout(self._settings.start_timeout) as starting:
                # Results are not validated, because a call whose result breaks the tool's schema has still happened.
                async with Client(
                    transport, validate_tool_results=False, message_handler=self._on_message
                ) as client:
                    starting.reschedule(None)
                    self._client.set_result(client)
                    await self._should_close.wait()
        except Exception as error:
            if not self._client.done():
                self._client.set_exception(self._unreachable(error))
                self._client.exception()  # Mark the exception as retrieved, since nobody may be waiting.
        finally:
            self._client.cancel()

    @asynccontextmanager
    async def _over_http(self) -> AsyncIterator[Any]:
        """The SDK follows no redirect to another origin, so only the address that the author wrote is reached."""

        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST":
                post = _post.get()
                post.status, post.retry_after = response.status_code, retry_after(response.headers)

        async with (
            httpx2.AsyncClient(
                headers=self._settings.headers,
                timeout=httpx2.Timeout(None, connect=10),
                limits=httpx2.Limits(max_connections=None, keepalive_expiry=_KEEP_ALIVE),
                event_hooks={"response": [note_status]},
            ) as http,
            streamable_http_client(
                self._settings.url or "",
                http_client=http,
                max_sse_event_size=limits.RESPONSE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    @asynccontextmanager
    async def _over_stdio(self) -> AsyncIterator[Any]:
        settings = self._settings
        program = StdioServerParameters(
            command=settings.command or "", args=settings.args, env=settings.env, cwd=self._folder
        )
        reading, writing = os.pipe()
        logging_thread = threading.Thread(
            target=self._log, args=(os.fdopen(reading, errors="replace"),), daemon=True
        )
        logging_thread.start()
        try:
            with os.fdopen(writing, "w") as errors:
                async with stdio_client(program, errors) as streams:
                    self._from_process = streams[0]
                    yield streams
        finally:
            await asyncio.to_thread(logging_thread.join, 1)

    def _log(self, errors: TextIO) -> None:
        """Pass the server's stderr to Headrace's logger, which removes secrets."""
        with errors:
            for line in filter(None, map(str.strip, errors)):
                log.info("MCP server %s: %s", self._name, line)
                self._last_lines.append(line)

    def _unreachable(self, error: BaseException) -> HeadraceError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        error = error.__cause__ if isinstance(error, ConnectionClosedError) and error.__cause__ else error
        if isinstance(error, TimeoutError):
            cause = f"it did not answer in {self._settings.start_timeout:g} s, its startTimeout"
        elif isinstance(error, FileNotFoundError):
            cause = f'there is no program "{self._settings.command}". Put its arguments under "args"'
        else:
            cause = f"{error}".rstrip(".") + str(_post.get())
        message = f'The MCP server "{self._name}" cannot be reached: {cause}. {" ".join(self._last_lines)}'
        return HeadraceError("connection_failed", message.strip(), transient=True)


def _output(result: types.CallToolResult) -> dict[str, Any]:
    texts, files = [], []
    for block in result.content:
        part = block.resource if isinstance(block, types.EmbeddedResource) else block
        if isinstance(part, types.TextContent | types.TextResourceContents):
            texts.append(part.text)
        elif isinstance(part, types.ResourceLink):
            texts.append(f"{part.name}: {part.uri}")
        else:
            encoded = part.blob if isinstance(part, types.BlobResourceContents) else part.data
            files.append({"mediaType": part.mime_type, "data": base64.b64decode(encoded)})
    return {"text": "\n".join(texts), "data": result.structured_content, "files": files}
