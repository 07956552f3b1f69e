"""Keeps each channel that a live flow uses listening, and starts it again after a failure."""

import asyncio
import logging
import time
from collections.abc import Iterable

from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.engine.backend import Backend
from headrace.integrations.channels.catalog import Channels
from headrace.integrations.channels.health import Health
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.pacing import pauses

log = logging.getLogger("headrace")
_STABLE_SECONDS = 10
"""After a connection has lasted this long, the pauses between tries begin short again."""


class Listeners:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._channels, self._health = engine.service(Channels), engine.service(Health)
        self._wanted: set[str] = set()
        self._by_channel: dict[str, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    def start(self, names: Iterable[str]) -> None:
        for name in names:
            self._wanted.add(name)
            if name not in self._by_channel:
                self._by_channel[name] = self._tasks.spawn(self._keep_listening(name))

    def stop(self, names: Iterable[str]) -> None:
        """A deploy stops every node and starts its new version at once, so a connection that is wanted again stays."""
        self._wanted.difference_update(names)
        asyncio.get_running_loop().call_soon(self._cancel_unwanted)

    async def close(self) -> None:
        self._wanted.clear()
        self._cancel_unwanted()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _cancel_unwanted(self) -> None:
        for name in self._by_channel.keys() - self._wanted:
            self._by_channel.pop(name).cancel()
            self._health.set(name, "receiving", None)

    async def _keep_listening(self, name: str) -> None:
        channel, inbox, backoff = self._channels[name], Inbox(self._engine, name), pauses()
        while True:
            began, pause = time.monotonic(), None
            try:
                await channel.listen(inbox)
                return inbox.connected()
            except HeadraceError as error:
                fault, pause = error.message, error.retry_after
            except Exception as error:
                log.exception('The channel "%s" raised an unexpected error.', name)
                fault = f"{type(error).__name__}: {error}"
            self._health.set(name, "receiving", fault)
            if time.monotonic() - began > _STABLE_SECONDS:
                backoff = pauses()
            await asyncio.sleep(pause or next(backoff))
