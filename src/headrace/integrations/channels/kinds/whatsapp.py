"""A business number on the WhatsApp Cloud API."""

import re
from collections.abc import Awaitable, Iterator, Sequence
from typing import Annotated, Any, NamedTuple
from urllib.parse import parse_qsl, quote

from msgspec import Struct, field
from pydantic import PositiveInt, StringConstraints

from headrace.common import limits, multipart
from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.config.settings import Settings
from headrace.engine import chats
from headrace.engine.backend import Backend
from headrace.engine.chats import Address, Chat
from headrace.integrations.channels import hosted, platform_http
from headrace.integrations.channels.channel import Button, Incoming, Outgoing, Rate
from headrace.integrations.channels.inbox import Inbox
from headrace.integrations.channels.markers import with_markers
from headrace.integrations.channels.rich_text import RichText
from headrace.integrations.channels.splitting import split, utf16_length
from headrace.integrations.http.client import Response
from headrace.store import chat_queries
from headrace.web.authentication import Authentication
from headrace.web.request import Request
from headrace.web.routes import Route
from headrace.web.signatures import is_same

_API_VERSION = "v24.0"
_LONGEST_TEXT, _LONGEST_INTERACTIVE_TEXT = 4096, 1024
_MOST_BUTTONS, _LONGEST_BUTTON = 3, 20
_MOST_ROWS, _LONGEST_ROW = 10, 24
_WINDOW_SECONDS = 24 * 3600 - 300
"""A little less than WhatsApp's, because it often reports a closed window only after it has taken the message."""
_WINDOW_CLOSED = 131047
_LOOP_SECONDS = 600
_BAD_TOKEN = (0, 190)
_UNAVAILABLE = (2, 131016, 131057, 133004)
_SECONDS_TO_WAIT = {4: 60, 80007: 60, 130429: 1, 131056: 6}
"""By the code of each rate limit. They come with the status 400, and name no wait."""
_MEDIA = {
    **dict.fromkeys(("image/jpeg", "image/png"), "image"),
    **dict.fromkeys(("audio/aac", "audio/amr", "audio/mpeg", "audio/mp4", "audio/ogg"), "audio"),
    **dict.fromkeys(("video/mp4", "video/3gpp"), "video"),
}
_NOT_MESSAGES = ("reaction", "edit", "revoke", "system", "request_welcome")
_UNREADABLE = {"audio": "A voice message", "video": "A video", "sticker": "A sticker", "order": "An order"}
_USER_ID = re.compile(r"[A-Z]{2}\.[\w.]+")
"""Someone who has a username may be known only by such an id, and not by their number."""


class MessageTemplate(Settings):
    name: hosted.Filled
    language: hosted.Filled = "en_US"


class WhatsAppSettings(hosted.HostedSettings):
    phone_number_id: hosted.Filled
    app_secret: hosted.Filled
    verify_token: hosted.Filled
    template: MessageTemplate | None = None
    """An approved template with one variable. It carries a text that is sent after the 24 hours."""
    list_button: Annotated[str, StringConstraints(min_length=1, max_length=_LONGEST_BUTTON)] = "Choose"
    messages_per_second: PositiveInt = 80
    base_url: hosted.BaseUrl = "https://graph.facebook.com"


class _Metadata(Struct):
    phone_number_id: str | int | None = None


class _Profile(Struct):
    name: str | None = None


class _Contact(Struct):
    wa_id: str | None = None
    user_id: str | None = None
    profile: _Profile = field(default_factory=_Profile)


class _Value(Struct):
    metadata: _Metadata = field(default_factory=_Metadata)
    contacts: list[_Contact] = []
    messages: list[Any] = []
    statuses: list[Any] = []


class _Change(Struct):
    value: Any
    field: str = "messages"


class _Entry(Struct):
    changes: list[_Change] = []


class _Delivery(Struct):
    entry: list[_Entry]


class _Message(Struct):
    id: hosted.Id
    type: str = "text"
    number: str | None = field(name="from", default=None)
    from_user_id: str | None = None
    group_id: str | None = None
    timestamp: float | None = None


class _Status(Struct):
    status: str
    biz_opaque_callback_data: str = ""
    errors: list[dict[str, Any]] = []


class _Part(NamedTuple):
    message: Outgoing
    tracker: str
    """WhatsApp quotes it in its reports. It is the message's id, and the part's number if there are several."""
    text: str = ""
    buttons: Sequence[Button] = ()
    file: Attachment | None = None


class WhatsApp(hosted.HostedChannel[WhatsAppSettings]):
    typing_seconds = 20
    reports_by_http = True

    def __init__(self, name: str, settings: WhatsAppSettings, engine: Backend) -> None:
        super().__init__(name, settings, engine)
        self.rate = Rate(settings.messages_per_second, 1)

    @property
    def _number_id(self) -> str:
        return self.engine.secrets.expand(self.settings.phone_number_id).strip()

    def routes(self, inbox: Inbox) -> Iterator[Route]:
        async def receive(request: Request) -> None:
            delivery = hosted.read(request.body, _Delivery, "a WhatsApp delivery")
            changes = (each for entry in delivery.entry for each in entry.changes if each.field == "messages")
            values = [hosted.read(change.value, _Value, "a WhatsApp delivery") for change in changes]
            if refusals := await hosted.store_all(self._items(inbox, values)):
                raise refusals[0]
            request.respond(200, {})

        signed = Authentication(type="hmac", secret=self.settings.app_secret, header="X-Hub-Signature-256")
        yield Route(self.path, ("POST",), receive, signed, body_limit=4 * limits.MIB)
        yield Route(self.path, ("GET",), self._confirm_address, body_limit=0)

    def _confirm_address(self, request: Request) -> None:
        query = dict(parse_qsl(request.query.decode(errors="replace")))
        token = self.secret(self.settings.verify_token)
        is_known = token and is_same(query.get("hub.verify_token", ""), token)
        if not is_known or query.get("hub.mode") != "subscribe":
            raise HeadraceError(
                "forbidden", "hub.mode must be subscribe, and hub.verify_token the verifyToken."
            )
        request.respond(200, {"content-type": "text/plain"}, query.get("hub.challenge", "").encode())

    def _items(self, inbox: Inbox, values: list[_Value]) -> Iterator[Awaitable[None]]:
        """An app gets the messages of all its numbers, and each number is a channel of its own."""
        own = self._number_id
        for value in values:
            if str(value.metadata.phone_number_id or own) == own:
                names = {
                    id: each.profile.name for each in value.contacts for id in (each.wa_id, each.user_id)
                }
                yield from (self._receive(inbox, each, names) for each in value.messages)
                yield from (_report(inbox, each) for each in value.statuses)

    async def _receive(self, inbox: Inbox, given: Any, names: dict[str | None, str | None]) -> None:
        message = hosted.read(given, _Message, "a WhatsApp message")
        if message.type in _NOT_MESSAGES or message.group_id:
            return
        if not (sender := message.number or message.from_user_id):
            raise HeadraceError("bad_request", 'This is not a WhatsApp message: it has no "from".')
        address = {"to": sender, "message": message.id, "at": message.timestamp or self.engine.clock.now()}
        if message.type == "unsupported":
            # Another API number's messages arrive so, and ours at theirs. Two bots would answer these for ever.
            latest = await self._latest_address(chats.chat_id(self.name, sender))
            if latest.get("isUnsupported") and latest["at"] > self.engine.clock.now() - _LOOP_SECONDS:
                return
            address["isUnsupported"] = True
        content = _content(message.type, given.get(message.type))
        await inbox.receive(
            Incoming(
                id=message.id, chat=sender, sender=sender, address=address, name=names.get(sender), **content
            )
        )

    async def download(self, file: dict[str, Any]) -> Attachment:
        found = await self._call("GET", quote(file["id"], safe=""))
        response = await platform_http.request(self.engine, "GET", str(found.get("url")), self.bearer())
        if response.status != 200:
            raise platform_http.refusal(response, f"WhatsApp answered {response.status} for a file.")
        media_type = str(found.get("mime_type") or file["mediaType"]).partition(";")[0]
        return {"data": response.body, "mediaType": media_type, "filename": file["filename"] or ""}

    async def check(self) -> None:
        await self._call("GET", self._number_id)

    async def check_receiving(self) -> str:
        self.secret(self.settings.app_secret)
        self.secret(self.settings.verify_token)
        return "Its secrets are set. Only a real message shows that they and the webhook are right."

    async def show_typing(self, chat: Chat) -> None:
        if chat.address and (id := chat.address.get("message")):
            await self._post({"status": "read", "message_id": id, "typing_indicator": {"type": "text"}})

    def chat_with(self, to: str) -> Chat:
        """A number as people write it is the same customer as the digits that WhatsApp sends."""
        to = to.removeprefix(f"{self.name}:")
        return super().chat_with(re.sub(r"\D", "", to) if re.fullmatch(r"[+(]*\d[\d ()./-]*", to) else to)

    def has_buttons_for(self, choices: Sequence[str]) -> bool:
        return hosted.labels_fit(choices, _MOST_ROWS, _LONGEST_ROW)

    def chat_rate(self, address: Address) -> Rate:
        return Rate(45, 45 * 6)  # One in six seconds, of which 45 may come at once.

    def split(self, message: Outgoing) -> list[_Part]:
        last_limit = _LONGEST_INTERACTIVE_TEXT if message.buttons else None
        pieces = split(
            hosted.text_of(message), lambda each: utf16_length(_marked(each)), _LONGEST_TEXT, last_limit
        )
        parts = [_Part(message, message.id, _marked(each)) for each in pieces]
        if message.buttons:
            parts[-1] = parts[-1]._replace(buttons=message.buttons)
        parts += [_Part(message, message.id, file=file) for file in message.files]
        if len(parts) == 1:
            return parts
        return [part._replace(tracker=f"{message.id}/{number}") for number, part in enumerate(parts, 1)]

    async def send(self, part: _Part) -> None:
        to = part.message.address["to"]
        fields = {
            "recipient" if _USER_ID.fullmatch(to) else "to": to,
            "biz_opaque_callback_data": part.tracker,
        }
        template = None if part.file else self.settings.template
        with hosted.before_sending():
            content = await self._upload(part.file) if part.file else self._as_text(part)
            if template and not await self._is_within_window(part.message):
                content, template = _as_template(part, template), None
        try:
            await self._post(fields | content)
        except HeadraceError as error:
            if not template or error.details.get("platform_code") != _WINDOW_CLOSED:
                raise
            await self._post(fields | _as_template(part, template))

    async def _is_within_window(self, message: Outgoing) -> bool:
        opened_after = self.engine.clock.now() - _WINDOW_SECONDS
        if message.address.get("at", 0) > opened_after:
            return True
        return bool((await self._latest_address(message.chat)).get("at", 0) > opened_after)

    async def _latest_address(self, chat: str) -> Address:
        """That of the customer's latest message, and empty if they have never written."""
        latest = await chat_queries.latest_from(self.engine.store.database, chat=chat)
        return (Chat.of(latest).address if latest else None) or {}

    def _as_text(self, part: _Part) -> dict[str, Any]:
        if not part.buttons:
            return {"type": "text", "text": {"body": part.text, "preview_url": False}}
        choices = [{"id": data, "title": label} for label, data in part.buttons]
        action: dict[str, Any]
        if hosted.labels_fit([label for label, _ in part.buttons], _MOST_BUTTONS, _LONGEST_BUTTON):
            kind, action = "button", {"buttons": [{"type": "reply", "reply": each} for each in choices]}
        else:
            kind, action = "list", {"button": self.settings.list_button, "sections": [{"rows": choices}]}
        return {
            "type": "interactive",
            "interactive": {"type": kind, "body": {"text": part.text}, "action": action},
        }

    async def _upload(self, file: Attachment) -> dict[str, Any]:
        name, media_type = hosted.name_of(file), file["mediaType"].partition(";")[0]
        if media_type.startswith("text/") or media_type == "application/json":
            media_type = "text/plain"  # WhatsApp takes no other kind of text.
        sent = {"data": file["data"], "filename": name, "mediaType": media_type}
        body, content_type = multipart.write(
            [("messaging_product", "whatsapp"), ("type", media_type), ("file", sent)]
        )
        stored = await self._call(
            "POST", f"{self._number_id}/media", {"content-type": content_type}, body=body
        )
        kind = _MEDIA.get(media_type, "document")
        return {
            "type": kind,
            kind: {"id": stored.get("id")} | ({"filename": name} if kind == "document" else {}),
        }

    async def _post(self, fields: dict[str, Any]) -> None:
        await self._call(
            "POST", f"{self._number_id}/messages", json={"messaging_product": "whatsapp"} | fields
        )

    async def _call(
        self, method: str, path: str, headers: dict[str, str] | None = None, **content: Any
    ) -> dict[str, Any]:
        base = self.url(self.settings.base_url)
        url = f"{base}/{path}" if re.search(r"/v\d+\.\d+$", base) else f"{base}/{_API_VERSION}/{path}"
        response = await platform_http.request(
            self.engine, method, url, self.bearer() | (headers or {}), **content
        )
        answer = hosted.fields_of(response)
        if response.status >= 400 or "error" in answer:
            raise _refusal(response, answer.get("error"))
        if not answer and response.body.strip() != b"{}":  # It is not JSON.
            raise hosted.unreadable_answer("WhatsApp", response)
        return answer


def _content(kind: str, given: Any) -> dict[str, Any]:
    """The fields of an `Incoming` that depend on the message's type."""
    match kind, given:
        case ("text", {"body": str(text)}) | ("button", {"text": str(text)}):
            return {"text": text}
        case "text", _:
            raise HeadraceError("bad_request", 'This is not a WhatsApp message: it has no "text.body".')
        case "interactive", {"button_reply": {"id": str(id)}} | {"list_reply": {"id": str(id)}}:
            return {"pressed": id}
        case "image" | "document", {"id": str(id)}:
            file = {"id": id, "mediaType": given.get("mime_type", ""), "filename": given.get("filename")}
            return {"text": str(given.get("caption") or ""), "downloads": [file]}
        case "location", dict():
            return {
                "text": hosted.note(
                    "A location", *map(given.get, ("name", "address", "latitude", "longitude"))
                )
            }
        case "contacts", [{"name": {"formatted_name": name}, "phones": [{"phone": phone}, *_]}]:
            return {"text": hosted.note("A contact", name, phone)}
        case "contacts", _:
            return {"text": hosted.note("A contact")}
        case "video", {"caption": str(caption)}:
            return {"text": hosted.lines(caption, hosted.note(_UNREADABLE[kind]))}
    return {"text": hosted.note(_UNREADABLE.get(kind, "A message"))}


async def _report(inbox: Inbox, given: Any) -> None:
    status = hosted.read(given, _Status, "a WhatsApp status")
    id, _, part = status.biz_opaque_callback_data.partition("/")
    if status.status == "failed":
        await inbox.report(id, _explain(status.errors[0] if status.errors else {}))
    elif status.status in ("sent", "delivered", "read") and not part:  # One part says nothing of the others.
        await inbox.report(id, None)


def _explain(error: dict[str, Any]) -> str:
    if error.get("code") == _WINDOW_CLOSED:
        return (
            f"WhatsApp refused it ({_WINDOW_CLOSED}), because the customer has not written for 24 hours. "
            'After that, only a text in the channel\'s "template" reaches them.'
        )
    details = data.get("details") if isinstance(data := error.get("error_data"), dict) else None
    reason = str(details or error.get("message") or error.get("title") or "no reason was given")
    return f"WhatsApp refused it ({error.get('code')}): {reason.rstrip('.'):.300}."


def _refusal(response: Response, given: Any) -> HeadraceError:
    if not (isinstance(given, dict) and isinstance(code := given.get("code"), int)):
        return platform_http.refusal(response, f"WhatsApp answered with the status {response.status}.")
    error = platform_http.refusal(response, _explain(given))
    error.transient |= code in (*_BAD_TOKEN, *_UNAVAILABLE, *_SECONDS_TO_WAIT)
    error.retry_after = error.retry_after or _SECONDS_TO_WAIT.get(code)
    error.details = {"platform_code": code}
    return error


def _marked(piece: RichText) -> str:
    return with_markers(piece, str, "{} ({})".format)


def _as_template(part: _Part, template: MessageTemplate) -> dict[str, Any]:
    """A variable holds one line, and a template has no buttons of ours. A choice can be typed instead."""
    choices = f" ({' / '.join(label for label, _ in part.buttons)})" if part.buttons else ""
    body = {"type": "body", "parameters": [{"type": "text", "text": " ".join((part.text + choices).split())}]}
    return {
        "type": "template",
        "template": {"name": template.name, "language": {"code": template.language}, "components": [body]},
    }
