"""The WhatsApp Cloud API and its webhooks, as developers.facebook.com/docs/whatsapp describes them."""

import hmac
import json
import re
import time

from aiohttp import web

from tests.channels.stand_in import Received, Refused, StandIn

TOKEN, APP_SECRET, VERIFY_TOKEN = "EAAG-the-test-token", "the secret of the app", "the verify token"
NUMBER_ID = "106540352242922"
UPLOADS = ("image/jpeg", "image/png", "application/pdf", "text/plain", "audio/ogg", "video/mp4")
WINDOW_CLOSED = {"code": 131047, "title": "Re-engagement message"}


def error(code, details, status=400):
    fields = {
        "message": f"(#{code})",
        "type": "OAuthException",
        "code": code,
        "error_data": {"details": details},
    }
    return web.json_response({"error": fields}, status=status)


def require(condition, details, code=100):
    if not condition:
        raise Refused(error(code, details))


class WhatsApp(StandIn):
    def __init__(self, name="wa"):
        super().__init__(name)
        self.wrote_at = {}
        self.undelivered = []
        """What it took outside the 24 hours. It says so only later, which `report` does."""

    @property
    def settings(self):
        secrets = {"token": TOKEN, "appSecret": APP_SECRET, "verifyToken": VERIFY_TOKEN}
        return {"kind": "whatsapp", "phoneNumberId": NUMBER_ID, "baseUrl": self.url} | secrets

    def chat_of(self, sender):
        return f"1555{sender:07}"

    def delivery(self, number_id=NUMBER_ID, **value):
        value |= {"messaging_product": "whatsapp", "metadata": {"phone_number_id": number_id}}
        changes = [{"field": "messages", "value": value}]
        return {"object": "whatsapp_business_account", "entry": [{"id": "1", "changes": changes}]}

    def item(self, sender, kind, content, age=0):
        number = self.chat_of(sender)
        self.wrote_at[number] = at = int(time.time() - age)
        return {
            "from": number,
            "id": f"wamid.{next(self._ids)}",
            "timestamp": str(at),
            "type": kind,
            kind: content,
        }

    def message(self, sender, text, age=0, **content):
        [(kind, given)] = (content or {"text": {"body": text}}).items()
        contact = {"wa_id": self.chat_of(sender), "profile": {"name": f"Person {sender}"}}
        return self.delivery(contacts=[contact], messages=[self.item(sender, kind, given, age)])

    def pressing(self, sender, shown, label):
        kind = f"{shown.fields['interactive']['type']}_reply"
        return self.message(
            sender, "", interactive={"type": kind, kind: {"id": shown.buttons[label], "title": label}}
        )

    async def report(self, fields, status, *errors):
        """Deliver the status of a message that was sent with these fields."""
        report = {"id": "wamid.0", "status": status, "recipient_id": fields["to"], "errors": errors}
        report["biz_opaque_callback_data"] = fields["biz_opaque_callback_data"]
        await self.deliver(self.delivery(statuses=[report]))

    def signed(self, delivery):
        body = delivery if isinstance(delivery, bytes) else json.dumps(delivery).encode()
        signature = hmac.digest(APP_SECRET.encode(), body, "sha256").hex()
        return body, {"content-type": "application/json", "x-hub-signature-256": f"sha256={signature}"}

    async def _handle(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return error(190, "Invalid OAuth access token", 401)
        if request.path == "/attachments":
            return web.Response(body=self.files[request.query["mid"]][1])
        found = re.fullmatch(r"/v\d+\.0/([^/]+)(?:/(messages|media))?", request.path)
        require(found and (found[1] == NUMBER_ID or found[1] in self.files), "Unsupported request")
        if request.method == "GET":
            await self._record("get", {"id": found[1]})
            url = f"{self.url}/attachments?mid={found[1]}"
            return web.json_response({"id": found[1]} | ({"url": url} if found[1] in self.files else {}))
        fields = await request.json() if found[2] == "messages" else dict(await request.post())
        if file := fields.get("file"):
            with file.file:
                fields["file"] = (file.filename, file.file.read())
        require(fields.get("messaging_product") == "whatsapp", "The parameter messaging_product is required")
        method = "typing" if "typing_indicator" in fields else found[2]
        await self._record(method, fields)
        return web.json_response(getattr(self, f"_{method}")(fields))

    def _typing(self, fields):
        require(
            fields["status"] == "read" and fields["message_id"].startswith("wamid."), "Invalid message_id"
        )
        return {"success": True}

    def _media(self, fields):
        require(fields["type"] in UPLOADS, f"Received a file of type {fields['type']}")
        self.files[id := str(next(self._ids))] = fields["file"]
        return {"id": id}

    def _messages(self, fields):
        to, kind = fields.get("to") or fields["recipient"], fields["type"]
        require(
            "to" not in fields or re.fullmatch(r"\+?[\d ()-]+", to), "The phone number is malformed", 131009
        )
        if kind in ("image", "document", "audio", "video"):
            require(fields[kind]["id"] in self.files, "Not a valid media attachment ID")
            name, data = self.files[fields[kind]["id"]]
            received = Received(to, fields=fields, file=(fields[kind].get("filename", name), data))
        else:
            text, buttons = check_message(fields)
            received = Received(to, text, fields, buttons)
        require(not self._is_over_rate(None, 80, 1), "Cloud API message throughput has been reached", 130429)
        require(not self._is_over_rate(to, 45, 6), "Too many messages to this phone number", 131056)
        if kind == "template" or self.wrote_at.get(to, 0) > time.time() - 24 * 3600:
            self.received.append(received)
        else:
            self.undelivered.append(fields)
        return {"messaging_product": "whatsapp", "messages": [{"id": f"wamid.{next(self._ids)}"}]}


def check_message(fields):
    """Returns its text and its buttons."""
    content = fields[fields["type"]]
    if fields["type"] == "text":
        require(
            content["body"].strip() and len(content["body"]) <= 4096, "The body takes 1 to 4096 characters"
        )
        return content["body"], {}
    if fields["type"] == "template":
        [[parameter]] = (each["parameters"] for each in content["components"])
        require(not re.search(r"[\n\t]| {5}", parameter["text"]), "A parameter is one line", 132018)
        require(len(parameter["text"]) <= 1000, "Translated text too long", 132005)
        return parameter["text"], {}
    require(1 <= len(content["body"]["text"]) <= 1024, "The body takes 1 to 1024 characters", 131009)
    if content["type"] == "button":
        choices, most, longest = [each["reply"] for each in content["action"]["buttons"]], 3, 20
    else:
        require(1 <= len(content["action"]["button"]) <= 20, "The button takes 1 to 20 characters", 131009)
        choices, most, longest = (
            [row for each in content["action"]["sections"] for row in each["rows"]],
            10,
            24,
        )
    buttons = {each["title"]: each["id"] for each in choices}
    require(1 <= len(buttons) == len(choices) <= most, "Invalid or duplicate buttons", 131009)
    require(all(1 <= len(title) <= longest for title in buttons), "A title's length is invalid", 131009)
    return content["body"]["text"], buttons
