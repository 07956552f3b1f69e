"""The open event streams of a web channel. An idle one has no timer, and no task besides its request's."""

import asyncio
import math
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from functools import partial
from itertools import cycle
from typing import Any

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.engine import chats, ids
from headrace.engine.backend import Backend
from headrace.store import chat_queries
from headrace.store.chats import ChatMessageRow
from headrace.web import events
from headrace.web.request import Exchange, Request

Event = dict[str, Any]
MOST_FOR_A_CALLER = 1000
"""So that one caller cannot take all streams."""
TICK_SECONDS = 2.0
_TICKS_BETWEEN_PINGS = 12
_LATEST_COMMIT_SECONDS = 60
"""How long after its id was made a message may be committed, and still be found if its announcement is lost."""
_MOST_UNSENT_BYTES = limits.MIB
_PING = b": waiting\n\n"
_RETRY_AT_ONCE, _RETRY_LATER = b"retry: 0\n\n", b"retry: 5000\n\n"


class _Stream:
    """Events that come while one is being written go out together."""

    __slots__ = ("_exchange", "_lifetime", "_unsent", "_writer")

    def __init__(self, exchange: Exchange) -> None:
        self._exchange, self._unsent = exchange, bytearray()
        self._lifetime: asyncio.Timeout | None = None
        self._writer: asyncio.Task[None] | None = None

    async def stay_open(self, seconds: float) -> None:
        """Events that were sent before this call have waited for it."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(None if seconds == math.inf else seconds) as self._lifetime:
                    self.send(b"")
                    await self._exchange.until_over()
        finally:
            self._lifetime = None
            if self._writer:
                self._writer.cancel()

    def send(self, data: bytes) -> None:
        if len(self._unsent) > _MOST_UNSENT_BYTES:  # Its reader has stalled, and gets the history on return.
            self.end()
            return
        self._unsent += data
        if self._unsent and self._lifetime and not self._writer:
            self._writer = asyncio.create_task(self._write())

    def end(self) -> None:
        if self._lifetime and not self._lifetime.expired():
            self._lifetime.reschedule(0)

    async def _write(self) -> None:
        while self._unsent:
            data, self._unsent = bytes(self._unsent), bytearray()
            await self._exchange.write(data)
        self._writer = None


class Streams:
    def __init__(self, engine: Backend, channel: str) -> None:
        self._engine, self._channel = engine, channel
        self._by_chat: dict[str, list[_Stream]] = {}
        self._subscriptions: dict[str, ExitStack] = {}
        self._by_caller = Counter[str]()
        self._ping_groups: list[set[_Stream]] = [set() for _ in range(_TICKS_BETWEEN_PINGS)]
        self._next_group = cycle(self._ping_groups)
        self._handled: set[int] = set()
        """Recent messages that need no catching up. It stays empty where no announcement can be lost."""
        self._ticker: asyncio.Task[None] | None = None

    async def serve(
        self,
        request: Request,
        chat: str,
        caller: str | None,
        history: Callable[[], Awaitable[Event]],
        seconds: float,
    ) -> None:
        """Send the history, and then the chat's events for at most `seconds`. With no `caller`, it is not counted."""
        exchange, stream = request.exchange, _Stream(request.exchange)
        with ExitStack() as stack:
            # It listens before it reads, so that no message falls between the two.
            self._add(stream, chat, stack)
            first = events.encode(await history())
            seconds = min(seconds, exchange.hold() if self._admits(caller, stack) else 0)
            request.begin(200, events.HEADERS)
            # A client that is given no time polls, by connecting again.
            await exchange.write((_RETRY_AT_ONCE if seconds else _RETRY_LATER) + first)
            del first
            await stream.stay_open(seconds)
        exchange.end()

    async def close(self) -> None:
        for streams in self._by_chat.values():
            for stream in streams:
                stream.end()
        if self._ticker:
            self._ticker.cancel()
            await asyncio.wait([self._ticker])

    def _admits(self, caller: str | None, stack: ExitStack) -> bool:
        if not caller:
            return True
        self._by_caller[caller] += 1
        stack.callback(self._leave, caller)
        return self._by_caller[caller] <= MOST_FOR_A_CALLER

    def _leave(self, caller: str) -> None:
        self._by_caller[caller] -= 1
        if not self._by_caller[caller]:
            del self._by_caller[caller]

    def _add(self, stream: _Stream, chat: str, stack: ExitStack) -> None:
        if chat not in self._by_chat:
            self._by_chat[chat], self._subscriptions[chat] = [], ExitStack()
            listening = self._engine.topics.listen(chats.topic_of(chat), partial(self._pass_on, chat))
            self._subscriptions[chat].enter_context(listening)
        group = next(self._next_group)
        self._by_chat[chat].append(stream)
        group.add(stream)
        stack.callback(self._remove, stream, chat, group)
        self._ticker = self._ticker or asyncio.create_task(self._tick())

    def _remove(self, stream: _Stream, chat: str, group: set[_Stream]) -> None:
        group.remove(stream)
        self._by_chat[chat].remove(stream)
        if not self._by_chat[chat]:
            del self._by_chat[chat]
            self._subscriptions.pop(chat).close()

    def _pass_on(self, chat: str, event: Event) -> None:
        if event["type"] == "message" and self._engine.topics.may_lose_messages:
            self._handled.add(int(event["message"]["id"], 16))
        data = events.encode(event)
        for stream in self._by_chat.get(chat, ()):
            stream.send(data)

    async def _tick(self) -> None:
        """Ping a share of the streams on each tick, so that proxies keep them and dead ones are found."""
        caught_up_at = self._engine.clock.now()
        for group in cycle(self._ping_groups):
            await asyncio.sleep(TICK_SECONDS)
            if not self._by_chat:
                break
            for stream in group:
                stream.send(_PING)
            if self._engine.topics.may_lose_messages:
                with suppress(HeadraceError):  # After an outage, it looks as far back as that lasted.
                    now = self._engine.clock.now()
                    await self._catch_up(ids.first_at(caught_up_at - _LATEST_COMMIT_SECONDS))
                    caught_up_at = now
        self._ticker, self._handled = None, set()

    async def _catch_up(self, first: int) -> None:
        """Pass on messages whose announcement was lost. Ids are not committed in order, so no cursor can be used."""
        store = self._engine.store
        for id, chat in await chat_queries.ids_since(store.database, self._channel, first):
            if id not in self._handled and chat in self._by_chat:
                for row in await store.find(ChatMessageRow, id):
                    self._pass_on(chat, {"type": "message", "message": chats.shown(row)})
            self._handled.add(id)
        self._handled = {id for id in self._handled if id >= first}
