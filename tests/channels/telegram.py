"""Telegram's Bot API, as core.telegram.org/bots/api describes it."""

import asyncio
import json
import re
import time
from contextlib import suppress

from aiohttp import web

from tests.channels.stand_in import Received, Refused, StandIn, utf16_length

TOKEN = "4242:AAH-the_token_of-the-test-bot"
BOT = {"id": 4242, "is_bot": True, "first_name": "Shop", "username": "shop_bot"}
ENTITIES = ("bold", "italic", "strikethrough", "code", "pre", "text_link")


def error(status, description, **parameters):
    body = {"ok": False, "error_code": status, "description": description}
    return web.json_response(body | ({"parameters": parameters} if parameters else {}), status=status)


def require(condition, description):
    if not condition:
        raise Refused(error(400, f"Bad Request: {description}"))


class Telegram(StandIn):
    def __init__(self, name="tg"):
        super().__init__(name)
        self.token, self.webhook, self.blocked_by = TOKEN, None, set()
        self.webhook_info = {}
        self.pending = []
        """The updates that no poll has confirmed."""
        self._changed, self._polls = asyncio.Event(), 0

    @property
    def settings(self):
        return {"kind": "telegram", "token": TOKEN, "baseUrl": self.url}

    def chat_of(self, sender):
        return 1000 + sender

    def user(self, sender):
        return {"id": self.chat_of(sender), "is_bot": False, "first_name": "Person", "last_name": str(sender)}

    def update(self, **fields):
        return {"update_id": next(self._ids), **fields}

    def message(self, sender, text, group=None, **more):
        chat = {"id": group or self.chat_of(sender), "type": "supergroup" if group else "private"}
        message = {
            "message_id": next(self._ids),
            "date": int(time.time()),
            "from": self.user(sender),
            "chat": chat,
        }
        return self.update(message=message | ({"text": text} if text else {}) | more)

    def pressing(self, sender, shown, label):
        message = {"message_id": 1, "date": 1, "from": BOT, "chat": {"id": shown.chat}}
        if thread := shown.fields.get("message_thread_id"):
            message |= {"message_thread_id": thread, "is_topic_message": True}
        press = {
            "id": str(next(self._ids)),
            "from": self.user(sender),
            "chat_instance": "1",
            "message": message,
        }
        return self.update(callback_query=press | {"data": shown.buttons[label]})

    def signed(self, update):
        secret = {"x-telegram-bot-api-secret-token": self.webhook["secret_token"]}
        return json.dumps(update).encode(), {"content-type": "application/json"} | secret

    async def deliver(self, update):
        if not self.webhook:
            self.pending.append(update)
            self._announce()
            while update in self.pending and not self.webhook:
                await self._changed.wait()
            if update not in self.pending:
                return
            self.pending.remove(update)
        await super().deliver(update)

    async def redeliver(self):
        """A poll never brings what it has confirmed."""
        if self.webhook:
            await super().redeliver()

    def _announce(self):
        self._changed.set()
        self._changed = asyncio.Event()

    async def _handle(self, request):
        if not (found := re.fullmatch(r"(/file)?/bot([^/]+)/(.+)", request.path)):
            return error(404, "Not Found")
        if found[2] != self.token:
            return error(401, "Unauthorized")
        if found[1]:
            return web.Response(body=self.files[found[3].removeprefix("files/")])
        is_json = request.content_type == "application/json"
        fields = await request.json() if is_json else dict(await request.post())
        for name, value in fields.items():
            if isinstance(value, web.FileField):
                with value.file:
                    fields[name] = (value.filename, value.file.read())
        await self._record(found[3], fields)
        if not (method := getattr(self, f"_{found[3]}", None)):
            return error(404, "Not Found")
        return web.json_response({"ok": True, "result": await method(fields)})

    async def _getMe(self, fields):
        return BOT

    async def _getUpdates(self, fields):
        if self.webhook:
            raise Refused(error(409, "Conflict: can't use getUpdates method while webhook is active"))
        self._polls = poll = self._polls + 1
        self.pending[:] = [each for each in self.pending if each["update_id"] >= fields.get("offset", 0)]
        self._announce()
        with suppress(TimeoutError):
            async with asyncio.timeout(fields.get("timeout", 0)):
                while not self.pending and poll == self._polls:
                    await self._changed.wait()
        if poll != self._polls:
            raise Refused(error(409, "Conflict: terminated by other getUpdates request"))
        return self.pending[:100]

    async def _setWebhook(self, fields):
        require(
            re.fullmatch(r"[\w-]{1,256}", fields["secret_token"]),
            "secret token contains unallowed characters",
        )
        # The real one takes only HTTPS.
        require(re.match(r"https://|http://(127\.0\.0\.1|localhost)", fields["url"]), "bad webhook")
        self.webhook = fields
        self._announce()
        return True

    async def _deleteWebhook(self, fields):
        self.webhook = None
        return True

    async def _getWebhookInfo(self, fields):
        return {
            "url": self.webhook["url"] if self.webhook else "",
            "pending_update_count": 0,
        } | self.webhook_info

    async def _answerCallbackQuery(self, fields):
        return True

    async def _sendChatAction(self, fields):
        require(fields["action"] == "typing", "wrong parameter action in request")
        return True

    async def _getFile(self, fields):
        require(fields["file_id"] in self.files, "invalid file_id")
        require(len(self.files[fields["file_id"]]) <= 20 * 1024 * 1024, "file is too big")
        return {"file_id": fields["file_id"], "file_path": f"files/{fields['file_id']}"}

    async def _sendMessage(self, fields):
        check_text(fields)
        buttons = [each for row in fields.get("reply_markup", {}).get("inline_keyboard", []) for each in row]
        require(
            all(1 <= len(each["callback_data"].encode()) <= 64 for each in buttons), "BUTTON_DATA_INVALID"
        )
        return self._accept(
            fields,
            text=fields["text"].strip(),
            buttons={each["text"]: each["callback_data"] for each in buttons},
        )

    async def _sendPhoto(self, fields):
        require(fields["photo"][1].startswith((b"\x89PNG", b"\xff\xd8")), "IMAGE_PROCESS_FAILED")
        return self._accept(fields, file=fields["photo"])

    async def _sendDocument(self, fields):
        require(fields["document"][1], "file must be non-empty")
        return self._accept(fields, file=fields["document"])

    def _accept(self, fields, **content):
        require(re.fullmatch(r"-?\d+", str(fields["chat_id"])), "chat not found")
        chat = int(fields["chat_id"])
        if chat in self.blocked_by:
            raise Refused(error(403, "Forbidden: bot was blocked by the user"))
        # It allows short bursts above one a second.
        limit = (20, 60) if chat < 0 else (3, 3)
        if self._is_over_rate(chat, *limit) or self._is_over_rate(None, 30, 1):
            raise Refused(error(429, "Too Many Requests: retry after 1", retry_after=1))
        self.received.append(Received(chat, fields=fields, **content))
        return {"message_id": next(self._ids), "date": int(time.time()), "chat": {"id": chat}}


def check_text(fields):
    length = utf16_length(fields["text"])
    require(fields["text"].strip(), "message text is empty")
    require(length <= 4096, "message is too long")
    for entity in fields.get("entities", []):
        require(entity["type"] in ENTITIES, "can't parse MessageEntity: Unsupported type specified")
        require(
            0 <= entity["offset"] < entity["offset"] + entity["length"] <= length, "entity is out of bounds"
        )
        require(re.match(r"https?://[\w-]+\.", entity.get("url", "https://a.b")), "Wrong HTTP URL")
