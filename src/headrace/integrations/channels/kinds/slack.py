"""A Slack app. Its events come over HTTP, or through a socket that it opens."""

import asyncio
import re
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from functools import partial
from html import escape
from typing import Any
from urllib.parse import parse_qs, urlencode

from msgspec import Struct, field

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.common.values import to_text
from headrace.engine import chats
from headrace.engine.backend import Backend
from headrace.engine.chats import Address, Chat
from headrace.engine.locks import Locks
from headrace.integrations.channels import hosted, platform_http
from headrace.integrations.channels.channel import Button, Incoming, Outgoing, Rate
from headrace.integrations.channels.hosted import Part
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.markers import with_markers
from headrace.integrations.channels.rich_text import RichText
from headrace.integrations.channels.slack_socket import SocketMode
from headrace.integrations.channels.splitting import split, utf16_length
from headrace.integrations.http.urls import origin_of, parse_url
from headrace.store import chat_queries
from headrace.web.authentication import Authentication
from headrace.web.request import Request
from headrace.web.routes import Route
from headrace.web.signatures import is_ssl_check

_LONGEST_TEXT, _LONGEST_SECTION = 4000, 3000
_MOST_BUTTONS, _LONGEST_LABEL = 25, 75
_WRITTEN_BY_PEOPLE = (None, "file_share", "thread_broadcast", "me_message")
_BAD_TOKEN = ("invalid_auth", "not_authed", "token_revoked", "token_expired", "account_inactive")
_BUSY = ("ratelimited", "rate_limited", "service_unavailable", "request_timeout", "team_added_to_org")
_MAY_HAVE_WORKED = ("internal_error", "fatal_error")
_NAME_SECONDS, _MOST_NAMES = 0.5, 10_000
_TAG = re.compile(r"<([^<>|]*)(?:\|([^<>]*))?>")
_LEADING_MENTION = re.compile(r"\s*<@(\w+)[|>]")


class SlackSettings(hosted.HostedSettings):
    signing_secret: hosted.Filled | None = None
    """To receive events over HTTP."""
    app_token: hosted.Filled | None = None
    """To receive them by Socket Mode, which needs no public address."""
    base_url: hosted.BaseUrl = "https://slack.com"


class _File(Struct):
    id: str = ""
    name: str | None = None
    mimetype: str = ""
    url_private: str | None = None
    url_private_download: str | None = None


class _Message(Struct):
    type: str
    channel: hosted.Id
    ts: hosted.Id
    user: hosted.Id
    text: str = ""
    channel_type: str = ""
    thread_ts: str | None = None
    files: list[_File] = []
    attachments: list[dict[str, Any]] = []


class _Authorization(Struct):
    user_id: str | None = None
    is_bot: bool = True


class _Callback(Struct):
    event: dict[str, Any]
    authorizations: list[_Authorization] = []
    is_ext_shared_channel: bool = False
    """People from another organisation can write there."""


class _Named(Struct):
    id: hosted.Id


class _Place(Struct):
    channel_id: str | None = None
    thread_ts: str | None = None


class _Action(Struct):
    value: str = ""


class _Press(Struct):
    user: _Named
    actions: list[_Action]
    channel: _Named | None = None
    container: _Place = field(default_factory=_Place)
    message: _Place = field(default_factory=_Place)


class Slack(hosted.HostedChannel[SlackSettings]):
    typing_seconds = 60

    def __init__(self, name: str, settings: SlackSettings, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        self._own_id: str | None = None
        self._names: OrderedDict[str, str | None] = OrderedDict()
        self._in_order = Locks()

    def routes(self, inbox: Inbox) -> Iterator[Route]:
        async def receive(request: Request) -> None:
            if not request.principal:
                raise HeadraceError(
                    "forbidden", "This channel has no signingSecret, so it takes no requests."
                )
            if is_ssl_check(request):
                return request.respond(200, {})
            body = request.body
            if body.startswith(b"payload="):  # A button's press comes as a form.
                body = parse_qs(body.decode(errors="replace")).get("payload", [""])[0].encode()
            payload = hosted.read(body, dict, "a Slack event")
            if payload.get("type") == "url_verification":
                return request.respond_json(200, {"challenge": payload.get("challenge")})
            await self._receive(inbox, payload)
            return request.respond(200, {})

        secret = self.settings.signing_secret
        signed = Authentication(type="slack", secret=secret) if secret else None
        yield Route(self.path, ("POST",), receive, signed, body_limit=limits.MIB)

    async def listen(self, inbox: Inbox) -> None:
        if self.settings.app_token:
            await SocketMode(self.name, self._new_socket_url, partial(self._receive, inbox)).run(inbox)

    async def _new_socket_url(self) -> str:
        opened = await self._call("apps.connections.open", {}, token=self.settings.app_token)
        return str(opened.get("url", ""))

    async def _receive(self, inbox: Inbox, payload: dict[str, Any]) -> None:
        match payload:
            case {"type": "event_callback"}:
                await self._receive_event(inbox, hosted.read(payload, _Callback, "a Slack event"))
            case {"type": "block_actions"}:
                press = hosted.read(payload, _Press, "a button's press")
                channel = press.channel.id if press.channel else press.container.channel_id
                if channel and press.actions:
                    thread = press.message.thread_ts or press.container.thread_ts
                    place = _place_of(press.user.id, channel, thread, is_direct=channel.startswith("D"))
                    async with self._in_order(press.user.id):
                        await self._store(
                            inbox,
                            press.user.id,
                            *place,
                            id="",
                            pressed=press.actions[0].value,
                            is_public=False,
                        )
            case {"type": str()}:
                pass
            case _:
                raise HeadraceError("bad_request", 'This is not a Slack event: it has no "type".')

    async def _receive_event(self, inbox: Inbox, callback: _Callback) -> None:
        event = callback.event
        own_id = next((each.user_id for each in callback.authorizations if each.is_bot), None) or self._own_id
        is_new = event.get("subtype") in _WRITTEN_BY_PEOPLE and not event.get("edited")
        is_from_bot = event.get("bot_id") or event.get("user", "") in (own_id, "USLACKBOT")
        if event.get("type") not in ("message", "app_mention") or not is_new or is_from_bot:
            return
        message = hosted.read(event, _Message, "a Slack message")
        is_direct = message.channel_type == "im" or message.channel.startswith("D")
        thread = message.thread_ts or (None if is_direct else message.ts)
        chat, address = _place_of(message.user, message.channel, thread, is_direct=is_direct)
        async with self._in_order(message.user):
            if is_direct or await self._is_addressed(message, chat, own_id):
                text, downloads = _content(message, own_id)
                # A mention comes as two events, which have only the message's time in common.
                id, address = f"{message.channel}/{message.ts}", address | {"message": message.ts}
                content = {"text": text, "downloads": downloads, "is_public": callback.is_ext_shared_channel}
                await self._store(inbox, message.user, chat, address, id=id, **content)

    async def _is_addressed(self, message: _Message, chat: str, own_id: str | None) -> bool:
        """In a channel the bot answers a mention, and then that thread, except what begins with another's name."""
        if message.type == "app_mention" or (own_id and f"<@{own_id}>" in message.text):
            return True
        if not message.thread_ts or _LEADING_MENTION.match(message.text):
            return False
        database = self.engine.store.database
        return await chat_queries.latest_from(database, chat=chats.chat_id(self.name, chat)) is not None

    async def _store(self, inbox: Inbox, user: str, chat: str, address: Address, **content: Any) -> None:
        name, is_group = await self._name_of(user), not address["to"].startswith("D")
        await inbox.receive(
            Incoming(chat=chat, sender=user, address=address, name=name, is_group=is_group, **content)
        )

    async def _name_of(self, user: str) -> str | None:
        """Slack is asked once for each person, and a message goes on without the name if that takes long."""
        if user not in self._names:
            if len(self._names) >= _MOST_NAMES:
                self._names.popitem(last=False)
            self._names[user] = None
            await asyncio.wait([self.call_aside(partial(self._learn_name, user))], timeout=_NAME_SECONDS)
        return self._names.get(user)

    async def _learn_name(self, user: str) -> None:
        match await self._call("users.info", {"user": user}, as_form=True):
            case {"user": {"real_name": str(name)} | {"profile": {"real_name": str(name)}}}:
                self._names[user] = name or None

    async def download(self, file: dict[str, Any]) -> Attachment:
        if not file["url"]:  # From another organisation, an event has only the file's id.
            found = await self._call("files.info", {"file": file["id"]}, as_form=True)
            file = _download_of(hosted.read(found.get("file"), _File, "a Slack file"))
        base, origin = parse_url(self._base_url()), origin_of(parse_url(file["url"] or ""))
        if origin not in (origin_of(base), f"https://files.{base.host}", "https://files.slack.com"):
            raise HeadraceError("address_refused", f"The file is at {origin}, and only Slack gets the token.")
        response = await platform_http.request(self.engine, "GET", file["url"], self.bearer())
        is_sign_in_page = "html" in response.headers.get("content-type", "") and not re.search(
            "html|^text/", file["mediaType"]
        )
        if response.status != 200 or is_sign_in_page:
            raise platform_http.refusal(
                response, "Slack withheld a file. The app needs the scope files:read."
            )
        return {"data": response.body, "mediaType": file["mediaType"], "filename": file["filename"] or ""}

    async def check(self) -> None:
        self._own_id = (await self._call("auth.test", {})).get("user_id")

    async def check_receiving(self) -> str:
        """It asks for a socket's address and does not connect, because Slack shares events among all sockets."""
        signing_secret, app_token = self.settings.signing_secret, self.settings.app_token
        if signing_secret:
            self.secret(signing_secret)
        if app_token:
            await self._call("apps.connections.open", {}, token=app_token)
            return "By Socket Mode."
        if signing_secret:
            return "The signingSecret is set. Only a real event shows that it and the Request URL are right."
        return "It only sends, because it has no appToken or signingSecret."

    async def show_typing(self, chat: Chat) -> None:
        """An app can show a status only in a thread. Elsewhere it marks the message as seen."""
        match chat.address:
            case {"to": channel, "thread": thread}:
                status = {"channel_id": channel, "thread_ts": thread, "status": "is typing…"}
                await self._call("assistant.threads.setStatus", status)
            case {"to": channel, "message": message}:
                await self._call("reactions.add", {"channel": channel, "timestamp": message, "name": "eyes"})

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        return hosted.labels_fit(choices, _MOST_BUTTONS, _LONGEST_LABEL)

    def chat_rate(self, address: Address) -> Rate:
        return Rate(1, 1)

    def split(self, message: Outgoing) -> list[Part]:
        address, last_limit = message.address, _LONGEST_SECTION if message.buttons else None
        place = {"channel": address["to"]} | ({"thread_ts": address["thread"]} if "thread" in address else {})
        pieces = split(
            hosted.text_of(message), lambda each: utf16_length(_mrkdwn(each)), _LONGEST_TEXT, last_limit
        )
        texts = [
            place | {"text": _mrkdwn(each), "unfurl_links": False, "unfurl_media": False} for each in pieces
        ]
        if message.buttons:
            texts[-1]["blocks"] = _blocks(_mrkdwn(pieces[-1]), message.buttons)
        return [*map(Part, texts), *(Part(place, file) for file in message.files)]

    async def send(self, part: Part) -> None:
        if not part.file:
            await self._call("chat.postMessage", part.fields)
            return
        fields = dict(part.fields)
        with hosted.before_sending():
            channel = fields.pop("channel")
            if channel.startswith(("U", "W")):  # A file cannot be sent to a person's id, as a text can.
                opened = await self._call("conversations.open", {"users": channel})
                channel = hosted.read(opened.get("channel"), _Named, "a Slack conversation").id
            files = to_text([{"id": await self._upload(part.file)}])
        await self._call(
            "files.completeUploadExternal", fields | {"channel_id": channel, "files": files}, as_form=True
        )

    async def _upload(self, file: Attachment) -> Any:
        wanted = {"filename": hosted.name_of(file), "length": len(file["data"])}
        slot = await self._call("files.getUploadURLExternal", wanted, as_form=True)
        headers = {"content-type": "application/octet-stream"}
        response = await platform_http.request(
            self.engine, "POST", slot.get("upload_url", ""), headers, body=file["data"]
        )
        if response.status != 200:
            raise platform_http.refusal(response, f"Slack answered {response.status} to an upload.")
        return slot.get("file_id")

    async def _call(
        self, method: str, fields: dict[str, Any], *, as_form: bool = False, token: str | None = None
    ) -> dict[str, Any]:
        """Some methods do not read JSON, and need `as_form`."""
        url, headers = f"{self._base_url()}/api/{method}", self.bearer(token)
        if as_form:
            headers["content-type"] = "application/x-www-form-urlencoded"
        content: dict[str, Any] = {"body": urlencode(fields).encode()} if as_form else {"json": fields}
        response = await platform_http.request(self.engine, "POST", url, headers, **content)
        answer = hosted.fields_of(response)
        if answer.get("ok"):
            return answer
        if response.status < 400 and "error" not in answer:
            raise hosted.unreadable_answer("Slack", response)
        reason = answer.get("error", response.status)
        remedy = f" The app needs the scope {answer['needed']}." if "needed" in answer else ""
        error = platform_http.refusal(response, f"Slack refused {method}: {reason}.{remedy}")
        error.transient |= reason in (*_BAD_TOKEN, *_BUSY, *_MAY_HAVE_WORKED)
        error.cut_off |= reason in _MAY_HAVE_WORKED
        raise error

    def _base_url(self) -> str:
        return self.url(self.settings.base_url).removesuffix("/api")


def _place_of(user: str, channel: str, thread: str | None, *, is_direct: bool) -> tuple[str, Address]:
    if thread:
        return f"{channel}/{thread}", {"to": channel, "thread": thread}
    return user if is_direct else channel, {"to": channel}


def _content(message: _Message, own_id: str | None) -> tuple[str, list[dict[str, Any]]]:
    text = message.text
    if not own_id and message.type == "app_mention" and (first := _LEADING_MENTION.match(text)):
        own_id = first[1]
    shared = (
        f"> {each['text']}" for each in message.attachments if each.get("is_share") and each.get("text")
    )
    text = _TAG.sub(_untagged, hosted.lines(text.replace(f"<@{own_id}>", "").strip(), *shared))
    text = text.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
    clips = [file for file in message.files if file.mimetype.startswith(("audio/", "video/"))]
    downloads = [_download_of(file) for file in message.files if file not in clips]
    text = hosted.lines(text, *(hosted.note("A recording") for _ in clips))
    return text or ("" if downloads else "[A message without text was sent.]"), downloads


def _untagged(tag: re.Match[str]) -> str:
    """Slack wraps mentions and addresses, also those that a person has typed as plain text."""
    target, label = tag[1], tag[2]
    if target.startswith(("@", "#", "!")):
        return f"{'#' if target[0] == '#' else '@'}{(label or target[1:]).removeprefix('@')}"
    if label and not target.endswith(label):
        return f"{label} ({target})"
    return label or target


def _download_of(file: _File) -> dict[str, Any]:
    url = file.url_private_download or file.url_private
    return {"id": file.id, "url": url, "mediaType": file.mimetype, "filename": file.name}


def _mrkdwn(piece: RichText) -> str:
    """Every mention needs a `<`, so escaped text pings nobody."""
    return with_markers(piece, _escape, lambda label, url: f"<{_escape(url)}|{label}>")


def _escape(text: str) -> str:
    return escape(text, quote=False)


def _blocks(text: str, buttons: Sequence[Button]) -> list[dict[str, Any]]:
    elements = [
        {"type": "button", "text": {"type": "plain_text", "text": label}, "action_id": data, "value": data}
        for label, data in buttons
    ]
    # Without `verbatim`, Slack would turn @here into a mention.
    section = {"type": "section", "text": {"type": "mrkdwn", "text": text, "verbatim": True}}
    return [section, {"type": "actions", "elements": elements}]
