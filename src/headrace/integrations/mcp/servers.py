"""The servers that headrace.yaml declares. Each is started on first use, and again after it has failed."""

import asyncio
from collections.abc import Awaitable, Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.values import map_leaves
from headrace.config.mcp import McpServerSettings
from headrace.config.project import ProjectSettings
from headrace.engine.backend import Backend
from headrace.security.secrets import is_sensitive

if TYPE_CHECKING:
    from headrace.integrations.mcp.connection import Connection

T = TypeVar("T")


def declared(settings: ProjectSettings, name: str) -> McpServerSettings:
    if name not in settings.mcp_servers:
        hint = did_you_mean(name, settings.mcp_servers) or " Declare it under mcpServers in headrace.yaml."
        raise HeadraceError("not_found", f'There is no MCP server "{name}".{hint}')
    return settings.mcp_servers[name]


class Servers:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._current: dict[str, Connection] = {}
        self._open: set[Connection] = set()
        self._is_imported = False

    async def prepare(self) -> None:
        if not self._is_imported:
            await asyncio.to_thread(import_module, "headrace.integrations.mcp.connection")
            self._is_imported = True

    async def connect(self, name: str) -> "Connection":
        if not self._engine.starts_mcp_servers:
            raise HeadraceError("unavailable", "A scenario starts no MCP server. Give the tool a stub.")
        await self.prepare()
        from headrace.integrations.mcp.connection import Connection

        connection = self._current.get(name)
        if connection is None or not connection.is_usable:
            if connection:
                connection.retire()
            connection = self._current[name] = Connection(name, self._filled_in(name), self._engine.root)
            self._open.add(connection)
            connection.task.add_done_callback(lambda _: self._open.discard(connection))
        await connection.ready()
        return connection

    async def tools(self, name: str) -> list[dict[str, Any]]:
        return await self._using(name, lambda connection: connection.tools(self._engine.clock.now()))

    async def call(self, name: str, tool: str, arguments: dict[str, Any], key: str) -> dict[str, Any]:
        return await self._using(name, lambda connection: connection.call(tool, arguments, key))

    async def close(self) -> None:
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._open), return_exceptions=True)

    async def _using(self, name: str, work: Callable[["Connection"], Awaitable[T]]) -> T:
        """Run `work` on a connection. A server that has restarted rejects a call unread, so that call is sent again."""
        try:
            return await work(await self.connect(name))
        except HeadraceError as error:
            if error.code != "session_lost":
                raise
        return await work(await self.connect(name))

    def _filled_in(self, name: str) -> McpServerSettings:
        secrets = self._engine.secrets
        written = declared(self._engine.settings, name).model_dump(by_alias=True)
        filled = map_leaves(written, lambda leaf: secrets.expand(leaf) if isinstance(leaf, str) else leaf)
        for field, value in (*filled["headers"].items(), *filled["env"].items()):
            if is_sensitive(field):
                secrets.hide(value.removeprefix("Bearer "))
        return McpServerSettings.model_validate(filled)
