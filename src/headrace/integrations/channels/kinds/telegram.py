"""A Telegram bot. It polls for messages, or has them posted to a webhook."""

import asyncio
import hmac
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from msgspec import Struct, field
from pydantic import PositiveInt

from headrace.common import limits, multipart
from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.engine.backend import Backend
from headrace.engine.chats import Address, Chat
from headrace.integrations.channels import hosted, platform_http
from headrace.integrations.channels.channel import Incoming, Outgoing, Rate
from headrace.integrations.channels.hosted import Part
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.rich_text import RichText
from headrace.integrations.channels.splitting import split, utf16_length
from headrace.integrations.channels.telegram_polling import WANTED_UPDATES, Poller
from headrace.integrations.http.client import Response
from headrace.security.secrets import Secrets
from headrace.web.request import Principal, Request
from headrace.web.routes import Route
from headrace.web.signatures import is_same

_LONGEST_TEXT, _MOST_ENTITIES = 4096, 100
_MOST_BUTTONS, _LONGEST_LABEL = 20, 40
"""Telegram takes more, but a phone cuts a longer label short."""
_PHOTO_TYPES, _LARGEST_PHOTO = ("image/jpeg", "image/png"), 10_000_000
_WATCH_SECONDS = 60
_MENTION = re.compile(r"https?://[a-z0-9.-]+\.[a-z]{2,}/[\w./@%-]*|(?<![^\W_])(@\w+)")
_UNREADABLE = {
    "voice": "A voice message",
    "audio": "An audio file",
    "animation": "An animation",
    "video": "A video",
    "video_note": "A video message",
    "poll": "A poll",
    "dice": "A dice roll",
    "game": "A game",
    "story": "A story",
    "checklist": "A checklist",
    "rich_message": "A formatted message",
    "paid_media": "Paid media",
}


class TelegramSettings(hosted.HostedSettings):
    base_url: hosted.BaseUrl = "https://api.telegram.org"
    polling: bool = False
    """Poll even though `server.publicUrl` is set."""
    messages_per_second: PositiveInt = 30


class _User(Struct):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""


class _Chat(Struct):
    id: int


class _File(Struct):
    file_id: str
    file_name: str | None = None
    mime_type: str = ""


class _Message(Struct):
    chat: _Chat
    message_id: int = 0
    user: _User | None = field(name="from", default=None)
    sender_chat: Any = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    text: str = ""
    caption: str = ""
    photo: list[_File] = []
    document: _File | None = None
    sticker: dict[str, Any] | None = None
    location: dict[str, Any] | None = None
    contact: dict[str, Any] | None = None


class _Press(Struct):
    id: str
    user: _User = field(name="from")
    message: _Message | None = None
    data: str | None = None


class _Update(Struct):
    update_id: int
    message: _Message | None = None
    callback_query: _Press | None = None


class Telegram(hosted.HostedChannel[TelegramSettings]):
    typing_seconds = 4

    def __init__(self, name: str, settings: TelegramSettings, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        self.rate = Rate(settings.messages_per_second, 1)

    def routes(self, inbox: Inbox) -> Iterator[Route]:
        async def receive(request: Request) -> None:
            await self._receive(inbox, hosted.read(request.body, dict, "a Telegram update"))
            request.respond(200, {})

        yield Route(self.path, ("POST",), receive, self, body_limit=limits.MIB)

    def identify(self, request: Request, secrets: Secrets) -> Principal:
        with suppress(HeadraceError):  # Health reports a token that is not set.
            if is_same(request.headers.get("x-telegram-bot-api-secret-token", ""), self._webhook_secret()):
                return Principal("caller")
        raise HeadraceError("unauthorized", "The header X-Telegram-Bot-Api-Secret-Token is missing or wrong.")

    def _webhook_secret(self) -> str:
        """It comes from the token, so that all servers agree on it without storing it."""
        return hmac.digest(self.secret(self.settings.token).encode(), b"headrace webhook", "sha256").hex()

    def _webhook_url(self) -> str | None:
        public_url = self.engine.settings.server.public_url
        return self.url(public_url) + self.path if public_url and not self.settings.polling else None

    async def listen(self, inbox: Inbox) -> None:
        try:
            if url := self._webhook_url():
                await self._keep_webhook(inbox, url)
            else:
                await Poller(self.name, self._call, partial(self._receive, inbox)).run(inbox)
        except TimeoutError:
            raise HeadraceError("timeout", "Telegram did not answer.", transient=True) from None

    async def _keep_webhook(self, inbox: Inbox, url: str) -> None:
        """Register it, and again when the token is replaced. Only Telegram knows whether deliveries get through."""
        registered = None
        while True:
            async with asyncio.timeout(hosted.CALL_SECONDS):
                if (secret := self._webhook_secret()) != registered:
                    await self._set_webhook(url, secret)
                    registered = secret
                    inbox.connected()
                else:
                    with suppress(HeadraceError):
                        inbox.connected(_webhook_fault(await self._call("getWebhookInfo", {}), url))
            await asyncio.sleep(_WATCH_SECONDS)

    async def _set_webhook(self, url: str, secret: str) -> None:
        try:
            await self._call(
                "setWebhook", {"url": url, "secret_token": secret, "allowed_updates": WANTED_UPDATES}
            )
        except HeadraceError as error:
            if error.details.get("status") == 400:
                error.message += (
                    ' If Telegram cannot reach server.publicUrl, give the channel "polling: true".'
                )
            raise

    async def _receive(self, inbox: Inbox, given: Any) -> None:
        update = hosted.read(given, _Update, "a Telegram update")
        if press := update.callback_query:
            if press.message and press.data is not None:
                await inbox.receive(_incoming(update, press.message, press.user, pressed=press.data))
            # The button shows a spinner until this call.
            self.call_aside(partial(self._call, "answerCallbackQuery", {"callback_query_id": press.id}))
        elif (message := update.message) and message.user:
            if message.user.is_bot or message.sender_chat:
                return
            text, downloads = _content(message, given["message"])
            if text or downloads:  # Otherwise it only says that someone has joined, or the like.
                await inbox.receive(_incoming(update, message, message.user, text=text, downloads=downloads))

    async def download(self, file: dict[str, Any]) -> Attachment:
        found = hosted.read(await self._call("getFile", {"file_id": file["id"]}), dict, "a Telegram file")
        response = await self._request("GET", "/file", found.get("file_path", ""))
        if response.status != 200:
            raise platform_http.refusal(response, f"Telegram answered {response.status} for a file.")
        return {"data": response.body, "mediaType": file["mediaType"], "filename": file.get("filename") or ""}

    async def check(self) -> None:
        await self._call("getMe", {})

    async def check_receiving(self) -> str:
        """It never polls, because Telegram would end the poll of a running server."""
        url, info = self._webhook_url(), await self._call("getWebhookInfo", {})
        if not (held := hosted.read(info, dict, "Telegram's webhook").get("url")):
            return "By a webhook, which the server sets when it starts." if url else "By polling."
        if held != url:  # The path of a webhook is often a secret.
            raise HeadraceError(
                "channel_error",
                f"Another program gets the bot's messages, by a webhook at {urlsplit(held).hostname}. "
                "A server would take them away from it. Stop that program, or give this channel a bot of its own.",
            )
        if fault := _webhook_fault(info, held):
            raise HeadraceError("channel_error", fault)
        return "By its webhook."

    async def show_typing(self, chat: Chat) -> None:
        if chat.address:
            await self._call("sendChatAction", _place(chat.address) | {"action": "typing"})

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        return hosted.labels_fit(choices, _MOST_BUTTONS, _LONGEST_LABEL)

    def chat_rate(self, address: Address) -> Rate:
        is_group = address["to"].startswith(("-", "@"))
        return Rate(1, 3) if is_group else Rate(1, 1)

    def split(self, message: Outgoing) -> list[Part]:
        place = _place(message.address)
        texts = [
            place
            | {
                "text": piece.text,
                "entities": _entities(piece),
                "link_preview_options": {"is_disabled": True},
            }
            for piece in split(hosted.text_of(message), _measure, _LONGEST_TEXT)
        ]
        if texts and (asked := message.address.get("replyTo")):
            texts[0]["reply_parameters"] = {"message_id": asked, "allow_sending_without_reply": True}
        if message.buttons:
            rows = [[{"text": label, "callback_data": data}] for label, data in message.buttons]
            texts[-1]["reply_markup"] = {"inline_keyboard": rows}
        return [*map(Part, texts), *(Part(place, file) for file in message.files)]

    async def send(self, part: Part) -> None:
        try:
            await self._send(part)
        except HeadraceError as error:
            if not (new_id := error.details.get("migrate_to_chat_id")):  # A group has become a supergroup.
                raise
            await self._send(part._replace(fields=part.fields | {"chat_id": new_id}))

    async def _send(self, part: Part) -> None:
        if not part.file:
            await self._call("sendMessage", part.fields)
            return
        file = {**part.file, "filename": hosted.name_of(part.file)}
        if part.file["mediaType"] in _PHOTO_TYPES and len(part.file["data"]) <= _LARGEST_PHOTO:
            try:
                await self._call("sendPhoto", part.fields | {"photo": file}, has_file=True)
                return
            except HeadraceError as error:
                if error.details.get("status") != 400:  # A very long or large picture goes only as a file.
                    raise
        await self._call("sendDocument", part.fields | {"document": file}, has_file=True)

    async def _call(self, method: str, fields: dict[str, Any], *, has_file: bool = False) -> Any:
        if has_file:
            body, content_type = multipart.write(fields.items())
            response = await self._request("POST", "", method, {"content-type": content_type}, body=body)
        else:
            response = await self._request("POST", "", method, json=fields)
        answer = hosted.fields_of(response)
        if answer.get("ok"):
            return answer.get("result")
        if response.status < 400:
            raise hosted.unreadable_answer("Telegram", response)
        hints = answer.get("parameters") or {}
        reason = self.engine.secrets.scrub(f"{answer.get('description') or response.status}")
        error = platform_http.refusal(
            response, f"Telegram refused {method}: {reason:.300}.", hints.get("retry_after")
        )
        error.details = {"status": response.status, "migrate_to_chat_id": hints.get("migrate_to_chat_id")}
        raise error

    async def _request(
        self, method: str, prefix: str, path: str, headers: dict[str, str] | None = None, **content: Any
    ) -> Response:
        base, token = self.url(self.settings.base_url), self.secret(self.settings.token)
        try:
            return await platform_http.request(
                self.engine, method, f"{base}{prefix}/bot{token}/{path}", headers, **content
            )
        except HeadraceError as error:  # Some errors quote the URL.
            error.args = (message := self.engine.secrets.scrub(error.message),)
            error.message = message
            raise


def _webhook_fault(info: Any, url: str) -> str | None:
    info = hosted.read(info, dict, "Telegram's webhook")
    if info.get("url", url) != url:
        return "Another program has taken the bot's messages. Stop it, and restart Headrace."
    is_recent = info.get("last_error_date", 0) > time.time() - 2 * _WATCH_SECONDS
    if info.get("pending_update_count") and is_recent:
        return f"Telegram cannot deliver to {url}: {info.get('last_error_message')}."
    return None


def _incoming(update: _Update, message: _Message, user: _User, **content: Any) -> Incoming:
    chat = str(message.chat.id)
    address: Address = {"to": chat}
    if message.is_topic_message and message.message_thread_id:  # Outside a forum, a thread is only a reply.
        address["thread"] = message.message_thread_id
        chat = f"{chat}/{message.message_thread_id}"
    if message.chat.id < 0 and update.message:  # In a group, an answer shows whom it is for.
        address["replyTo"] = message.message_id
    return Incoming(
        # Telegram may use an update's id again after a quiet week, and a message's id with another bot.
        id=f"{update.update_id}/{message.message_id}",
        chat=chat,
        sender=str(user.id),
        address=address,
        is_group=message.chat.id < 0,
        name=f"{user.first_name} {user.last_name}".strip() or None,
        **content,
    )


def _content(message: _Message, fields: dict[str, Any]) -> tuple[str, list[dict[str, Any]]]:
    if message.text:
        return message.text, []
    if what := next((what for name, what in _UNREADABLE.items() if fields.get(name) is not None), None):
        return hosted.lines(message.caption, hosted.note(what)), []
    if message.photo:  # The last size is the largest.
        return message.caption, [{"id": message.photo[-1].file_id, "mediaType": ""}]
    if file := message.document:
        return message.caption, [
            {"id": file.file_id, "mediaType": file.mime_type, "filename": file.file_name}
        ]
    if message.sticker is not None:
        return hosted.note("A sticker", message.sticker.get("emoji")), []
    if message.location is not None:
        return hosted.note("A location", *map(message.location.get, ("latitude", "longitude"))), []
    if message.contact is not None:
        return hosted.note(
            "A contact", *map(message.contact.get, ("first_name", "last_name", "phone_number"))
        ), []
    return message.caption, []


def _place(address: Address) -> dict[str, Any]:
    to = address["to"]
    place = {"chat_id": int(to) if re.fullmatch(r"-?[0-9]{1,18}", to) else to}
    return place | {"message_thread_id": address["thread"]} if "thread" in address else place


def _measure(piece: RichText) -> int:
    """Telegram drops the entities after the hundredth."""
    return max(utf16_length(piece.text), -(-len(_entities(piece)) * _LONGEST_TEXT // _MOST_ENTITIES))


def _entities(piece: RichText) -> list[dict[str, Any]]:
    """Styles go beside the text, so there is no markup that Telegram could fail to parse."""
    if not piece.marks and "@" not in piece.text:
        return []
    ranges: list[tuple[int, int, dict[str, str]]] = []
    is_inert = bytearray(len(piece.text))
    for start, end, styles, url in piece.marks:
        ranges += [(start, end, {"type": style}) for style in styles]
        ranges += [(start, end, {"type": "text_link", "url": url})] if url else []
        if url or "code" in styles or "pre" in styles:
            is_inert[start:end] = b"\1" * (end - start)
    # Telegram finds mentions by itself, except in code and links.
    mentions = (found.span() for found in _MENTION.finditer(piece.text) if found[1])
    ranges += [(start, end, {"type": "code"}) for start, end in mentions if not any(is_inert[start:end])]
    return [
        {"offset": utf16_length(piece.text[:start]), "length": utf16_length(piece.text[start:end])} | entity
        for start, end, entity in sorted(ranges, key=lambda each: (each[0], -each[1]))
    ]
