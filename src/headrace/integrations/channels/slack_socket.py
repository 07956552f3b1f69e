"""Slack's Socket Mode: events come through a WebSocket that the app opens, and each must be acknowledged."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp

from headrace.common.errors import HeadraceError
from headrace.integrations.channels import hosted
from headrace.integrations.channels.inbox import Inbox

log = logging.getLogger("headrace")
_PING_SECONDS = 20


@dataclass
class SocketMode:
    channel: str
    new_url: Callable[[], Awaitable[str]]
    store: Callable[[dict[str, Any]], Awaitable[None]]

    async def run(self, inbox: Inbox) -> None:
        try:
            async with aiohttp.ClientSession(trust_env=True) as session:
                while True:
                    await self._hold(inbox, session)
        except (aiohttp.ClientError, TimeoutError) as error:
            # The error's text may quote the socket's address, which is a credential.
            message = f"Slack's socket failed: {type(error).__name__}."
            raise HeadraceError("connection_lost", message) from None

    async def _hold(self, inbox: Inbox, session: aiohttp.ClientSession) -> None:
        """Returns when Slack asks for a new connection, which it does every few hours."""
        async with asyncio.timeout(hosted.CALL_SECONDS):
            socket = await session.ws_connect(await self.new_url(), heartbeat=_PING_SECONDS)
        reason = "the connection was lost"
        async with socket, asyncio.TaskGroup() as storing:
            inbox.connected()
            async for frame in socket:
                envelope = _envelope_in(frame)
                if envelope.get("type") == "disconnect":
                    reason = envelope.get("reason", "refresh_requested")
                    break
                if "envelope_id" in envelope:
                    storing.create_task(self._store_and_acknowledge(socket, envelope))
        if reason not in ("warning", "refresh_requested"):
            raise HeadraceError("connection_lost", f"Slack's socket has closed: {reason}.")

    async def _store_and_acknowledge(
        self, socket: "aiohttp.ClientWebSocketResponse[bool]", envelope: dict[str, Any]
    ) -> None:
        try:
            if envelope.get("type") != "slash_commands":
                await self.store(hosted.read(envelope.get("payload"), dict, "a Slack event"))
        except HeadraceError as error:
            if error.transient:
                return
            log.warning('The channel "%s" skipped an event. %s', self.channel, error.message)
        with suppress(ConnectionError):  # Slack sends it again, and it is known then.
            await socket.send_json({"envelope_id": envelope["envelope_id"]})


def _envelope_in(frame: aiohttp.WSMessage) -> dict[str, Any]:
    with suppress(HeadraceError):
        if frame.type is aiohttp.WSMsgType.TEXT:
            return hosted.read(frame.data.encode(), dict, "an envelope")
    return {}
