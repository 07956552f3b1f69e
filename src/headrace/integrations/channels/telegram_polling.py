"""Polls a Telegram bot's updates. Telegram keeps one until a poll names a later one, so no position is stored here."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine.admission import CustomerOverloaded
from headrace.integrations.channels import hosted
from headrace.integrations.channels.inbox import Inbox

log = logging.getLogger("headrace")
WANTED_UPDATES = ["message", "callback_query"]
_POLL_SECONDS = 25
_SHORTEST_IDLE_POLL = 0.2
_WINDOW = 100
"""A poll shows only this many updates, from the first that is not confirmed."""
_PATIENCE_SECONDS = 10
Call = Callable[[str, dict[str, Any]], Awaitable[Any]]


class Poller:
    """If a sender has too many messages waiting, their next ones stay at Telegram while later updates are read."""

    def __init__(self, channel: str, call: Call, store: Callable[[Any], Awaitable[None]]) -> None:
        self._channel, self._call, self._store = channel, call, store
        self._ask: dict[str, Any] = {"timeout": 0, "allowed_updates": WANTED_UPDATES}
        self._done: set[int] = set()
        """Updates that are dealt with, and come again while an earlier one is held back."""
        self._held_since: float | None = None

    async def run(self, inbox: Inbox) -> None:
        while True:
            began, updates = time.monotonic(), await self._updates()
            inbox.connected()
            held = await self._store_new(updates)
            self._held_since = (self._held_since or began) if held else None
            if len(updates) >= _WINDOW and self._held_since and began >= self._held_since + _PATIENCE_SECONDS:
                self._warn(f"Their sender floods the bot, and these {len(held)} hide the messages of others.")
                held = set()
            self._done = updates.keys() - held
            if updates:
                self._ask["offset"] = min(held, default=max(updates) + 1)
            if held or (not updates and self._ask["timeout"]):
                await asyncio.sleep(began + _SHORTEST_IDLE_POLL - time.monotonic())
            self._ask["timeout"] = _POLL_SECONDS

    async def _store_new(self, updates: dict[int, Any]) -> set[int]:
        """Returns the ids of those that must be held back."""
        held = set()

        async def store(id: int) -> None:
            try:
                await self._store(updates[id])
            except CustomerOverloaded:
                held.add(id)

        for refusal in await hosted.store_all(store(id) for id in updates if id not in self._done):
            self._warn(refusal.message)
        return held

    async def _updates(self) -> dict[int, Any]:
        async with asyncio.timeout(_POLL_SECONDS + hosted.CALL_SECONDS):
            try:
                answer = await self._call("getUpdates", self._ask)
            except HeadraceError as error:
                if error.details.get("status") != 409 or "webhook" not in error.message.lower():
                    raise
                log.warning(
                    'The channel "%s" removes its bot\'s webhook, so that it can poll.', self._channel
                )
                await self._call("deleteWebhook", {})
                return {}
        updates = (
            each for each in hosted.read(answer, list, "a list of Telegram updates") if type(each) is dict
        )
        return {each["update_id"]: each for each in updates if type(each.get("update_id")) is int}

    def _warn(self, reason: str) -> None:
        log.warning('The channel "%s" skipped updates. %s', self._channel, reason)
