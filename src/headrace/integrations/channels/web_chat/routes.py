"""The HTTP protocol of a web channel, which docs/widget.md describes."""

import math
import time
from collections.abc import Iterator
from functools import partial
from typing import Any
from urllib.parse import quote

from headrace.common.bodies import parse_query
from headrace.common.errors import HeadraceError
from headrace.common.values import to_json, to_text
from headrace.engine import chats, ids
from headrace.engine.backend import Backend
from headrace.integrations.channels.channel import Incoming
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.web_chat.posts import Post, read_post
from headrace.integrations.channels.web_chat.settings import WebSettings
from headrace.integrations.channels.web_chat.streams import Streams
from headrace.integrations.channels.web_chat.visitors import Anonymous, SignedIn, Visitor
from headrace.integrations.http.jwks import authenticator
from headrace.store import chat_queries
from headrace.store.chats import ChatMessageRow
from headrace.web.addresses import network_of
from headrace.web.request import JSON, SMALL_BYTES, Request
from headrace.web.routes import Route

PAGE_SIZE = 100
_PRIVATE = {"cache-control": "no-store"}
_LONGEST_TOKEN_SECONDS = 86_400


class ChatRoutes:
    def __init__(
        self,
        engine: Backend,
        settings: WebSettings,
        visitors: Anonymous | SignedIn,
        streams: Streams,
        inbox: Inbox,
    ) -> None:
        self._engine, self._settings = engine, settings
        self._visitors, self._streams, self._inbox = visitors, streams, inbox

    def under(self, path: str) -> Iterator[Route]:
        authentication, origins = (
            authenticator(self._engine, self._settings.authentication),
            self._settings.origins,
        )
        route = partial(Route, authentication=authentication, origins=origins, label=None)
        # Reading starts no run, so it does not count towards a visitor's ceilings.
        reading = partial(route, methods=("GET",), body_limit=SMALL_BYTES, is_rate_limited=False)
        yield route(f"{path}/messages", ("POST",), self._receive)
        yield reading(f"{path}/messages", handler=self._list)
        yield reading(f"{path}/events", handler=self._stream)
        yield reading(f"{path}/messages/:id/files/:index", handler=self._download)
        if isinstance(self._visitors, Anonymous):
            yield route(
                f"{path}/visitors", ("POST",), partial(_issue, self._visitors), body_limit=SMALL_BYTES
            )

    async def _receive(self, request: Request) -> None:
        visitor, post = self._visitors.identify(request), read_post(request)
        if post.files and not self._settings.uploads:
            raise HeadraceError("bad_request", "This chat takes no files.")
        name = (visitor.claims or {}).get("name")
        incoming = Incoming(
            id=post.id,
            chat=visitor.id,
            sender=visitor.id,
            customer=visitor.chat.customer,
            address=None,
            text=post.text,
            attachments=post.files,
            pressed=post.pressed,
            name=name if isinstance(name, str) else None,
            claims=visitor.claims,
            is_public=request.is_public,
        )
        run_id = await self._inbox.receive(incoming)
        if message := await self._stored(run_id, visitor, post) if run_id else None:
            self._engine.topics.send(chats.topic_of(visitor.chat.id), {"type": "message", "message": message})
        request.respond_json(200, {"message": message})

    async def _stored(self, run_id: int, visitor: Visitor, post: Post) -> chats.ChatMessage | None:
        if post.pressed:  # Only the stored message has the button's label.
            return next(map(chats.shown, await self._engine.store.find(ChatMessageRow, run_id)), None)
        input = {"message": self._engine.secrets.scrub_input(post.text), "attachments": post.files}
        return chats.shown(chats.received(run_id, visitor.chat, input))

    async def _list(self, request: Request) -> None:
        chat = self._visitors.identify(request).chat.id
        before = parse_query(request.query.decode(errors="replace")).get("before")
        page = await self._page(chat, ids.read(to_text(before), "message") if before else None)
        request.respond(200, JSON | _PRIVATE, to_json(page))

    async def _page(self, chat: str, before: int | None = None) -> dict[str, Any]:
        found = await chat_queries.messages(self._engine.store.database, chat, PAGE_SIZE + 1, before=before)
        messages = [chats.shown(row) for row, _ in reversed(found[:PAGE_SIZE])]
        return {"messages": messages, "hasEarlier": len(found) > PAGE_SIZE}

    async def _stream(self, request: Request) -> None:
        visitor = self._visitors.identify(request)

        async def history() -> dict[str, Any]:
            return {"type": "history", **await self._page(visitor.chat.id)}

        caller = _caller(request, visitor)
        await self._streams.serve(request, visitor.chat.id, caller, history, _seconds_left(visitor))

    async def _download(self, request: Request) -> None:
        chat, params = self._visitors.identify(request).chat.id, request.params or {}
        database, id = self._engine.store.database, ids.read(params["id"], "file")
        files = await chat_queries.files_of(database, id, chat=chat)
        if not (file := {str(index): file for index, file in enumerate(files)}.get(params["index"])):
            raise ids.not_found(params["id"], "file")
        # The message names the real type. With it, a browser might run the file on the editor's origin.
        headers = _PRIVATE | {
            "content-type": "application/octet-stream",
            "content-disposition": f"attachment; filename*=UTF-8''{quote(file.get('filename') or 'file', '')}",
        }
        request.respond(200, headers, file["data"])


def _issue(visitors: Anonymous, request: Request) -> None:
    request.respond(201, JSON | _PRIVATE, to_json({"secret": visitors.issue()}))


def _caller(request: Request, visitor: Visitor) -> str | None:
    """Whose streams are counted together. Anybody can get more secrets, so anonymous visitors count by address."""
    if request.is_local:
        return None
    return visitor.id if visitor.claims else request.client and network_of(request.client)


def _seconds_left(visitor: Visitor) -> float:
    if not visitor.claims or "exp" not in visitor.claims:
        return math.inf
    now = time.time()
    # Other requests are allowed some clock skew. Here that would give a stream that ends at once.
    if (seconds := min(int(visitor.claims["exp"]), now + _LONGEST_TOKEN_SECONDS) - now) <= 0:
        raise HeadraceError("unauthorized", "The token has expired.", www_authenticate="Bearer")
    return seconds
