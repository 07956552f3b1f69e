"""A chat in the browser: a page of its own, or a widget on any site. Nothing is sent, so it needs no outbox."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import chats
from headrace.engine.backend import Backend
from headrace.engine.chats import Chat
from headrace.integrations.channels.channel import Channel, Outgoing
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.web_chat.page import Page
from headrace.integrations.channels.web_chat.routes import ChatRoutes
from headrace.integrations.channels.web_chat.settings import WebSettings
from headrace.integrations.channels.web_chat.streams import Streams
from headrace.integrations.channels.web_chat.visitors import Anonymous, SignedIn
from headrace.web.request import SMALL_BYTES
from headrace.web.routes import Route


class Web(Channel[WebSettings]):
    typing_seconds = 4
    streams = True

    def __init__(self, name: str, settings: WebSettings, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        has_tokens = settings.authentication and settings.authentication.type == "jwt"
        self._visitors = SignedIn(name) if has_tokens else Anonymous(engine, name)
        self._page, self._streams = Page(name, settings), Streams(engine, name)

    def routes(self, inbox: Inbox) -> Iterator[Route]:
        settings = self.settings
        file = partial(Route, origins=settings.origins, body_limit=SMALL_BYTES, is_rate_limited=False)
        yield file(self.path, ("GET", "HEAD"), self._page.serve_html, label="Chat")
        yield file(f"{self.path}/widget.js", ("GET", "HEAD"), self._page.serve_script, label=None)
        yield from ChatRoutes(self.engine, settings, self._visitors, self._streams, inbox).under(self.path)

    def chat_with(self, to: str) -> Chat:
        return self._visitors.named(to).chat

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        return True

    async def show_typing(self, chat: Chat) -> None:
        self.engine.topics.send(chats.topic_of(chat.id), {"type": "typing"})

    def split(self, message: Outgoing) -> Sequence[Any]:
        return [message]

    async def send(self, part: Any) -> None:
        """Only a notification to staff comes here."""
        raise HeadraceError(
            "channel_error", "A web channel cannot notify staff. Name another kind of channel."
        )

    async def close(self) -> None:
        await self._streams.close()
