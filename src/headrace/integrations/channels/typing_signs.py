"""Shows a customer that an answer is being written, for as long as their run works."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from headrace.common.errors import HeadraceError
from headrace.common.tasks import Tasks
from headrace.engine.backend import Backend
from headrace.engine.chats import Chat
from headrace.integrations.channels.channel import AnyChannel

_FIRST_SECONDS = 0.5
"""A quicker answer needs no sign, and saves the platform a call."""


class TypingSigns:
    def __init__(self, engine: Backend) -> None:
        self._tasks = Tasks()
        self._is_closed = False

    def show_while(self, is_working: Callable[[], bool], channel: AnyChannel, chat: Chat) -> None:
        if not (seconds := channel.typing_seconds):
            return
        loop = asyncio.get_running_loop()

        def tick() -> None:
            if is_working() and not self._is_closed:
                self._tasks.spawn(_show(channel, chat, seconds))
                loop.call_later(seconds, tick)

        loop.call_later(_FIRST_SECONDS, tick)

    async def close(self) -> None:
        self._is_closed = True
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


async def _show(channel: AnyChannel, chat: Chat, seconds: float) -> None:
    with suppress(HeadraceError, TimeoutError):  # The answer does not depend on it.
        await asyncio.wait_for(channel.show_typing(chat), seconds)
