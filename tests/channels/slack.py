"""Slack's Web API, Events API and Socket Mode, as docs.slack.dev describes them."""

import asyncio
import hmac
import html
import json
import re
import time
from contextlib import suppress
from urllib.parse import urlencode

from aiohttp import web

from tests.channels.stand_in import Received, Refused, StandIn

TOKEN, APP_TOKEN, SIGNING_SECRET = "xoxb-the-test-bot", "xapp-the-test-app", "the signing secret"
BOT = "UBOT"
READ_ONLY_FORMS = ("users.info", "files.info", "files.getUploadURLExternal")


def error(name, **more):
    return web.json_response({"ok": False, "error": name, **more})


def require(condition, name):
    if not condition:
        raise Refused(error(name))


class Slack(StandIn):
    def __init__(self, name="slack", socket=False):
        super().__init__(name)
        self.uses_socket = socket
        self.socket = None
        self.acknowledged = set()
        """The ids of envelopes."""

    @property
    def settings(self):
        way_in = {"appToken": APP_TOKEN} if self.uses_socket else {"signingSecret": SIGNING_SECRET}
        return {"kind": "slack", "token": TOKEN, "baseUrl": self.url} | way_in

    def chat_of(self, sender):
        return f"D{sender}"

    def event(self, **event):
        return {
            "type": "event_callback",
            "team_id": "T1",
            "event_id": f"Ev{next(self._ids)}",
            "authorizations": [{"team_id": "T1", "user_id": BOT, "is_bot": True}],
            "event": event,
        }

    def message(self, sender, text, channel=None, **more):
        """`text` is as it is typed, except that `<@U1>` is a mention."""
        text = re.sub(r"&lt;(@\w+)&gt;", r"<\1>", html.escape(text, quote=False))
        place = {"channel": channel or self.chat_of(sender), "channel_type": "channel" if channel else "im"}
        message = {
            "type": "message",
            "user": f"U{sender}",
            "text": text,
            "ts": f"1700000000.{next(self._ids):06}",
        }
        return self.event(**message | place | more)

    def pressing(self, sender, shown, label):
        thread = {"thread_ts": shown.fields["thread_ts"]} if "thread_ts" in shown.fields else {}
        return {
            "type": "block_actions",
            "user": {"id": f"U{sender}"},
            "channel": {"id": shown.chat},
            "container": {"type": "message", "channel_id": shown.chat} | thread,
            "message": {"type": "message", "ts": "1.1"} | thread,
            "actions": [{"type": "button", "value": shown.buttons[label], "action_ts": str(next(self._ids))}],
        }

    def signed(self, payload, age=0):
        body, media_type = payload if isinstance(payload, bytes) else json.dumps(payload).encode(), "json"
        if isinstance(payload, dict) and payload.get("type") == "block_actions":
            body, media_type = urlencode({"payload": body}).encode(), "x-www-form-urlencoded"
        timestamp = str(int(time.time() - age))
        signature = hmac.digest(SIGNING_SECRET.encode(), f"v0:{timestamp}:".encode() + body, "sha256").hex()
        headers = {"x-slack-request-timestamp": timestamp, "x-slack-signature": f"v0={signature}"}
        return body, headers | {"content-type": f"application/{media_type}"}

    async def deliver(self, payload):
        if not self.uses_socket:
            return await super().deliver(payload)
        id, sent_on, sent_at = f"envelope-{next(self._ids)}", None, 0
        kind = "interactive" if payload.get("type") == "block_actions" else "events_api"
        while id not in self.acknowledged:
            if self.socket is not None and (self.socket is not sent_on or time.monotonic() > sent_at + 3):
                sent_on, sent_at = self.socket, time.monotonic()
                with suppress(ConnectionError):
                    await sent_on.send_json({"envelope_id": id, "type": kind, "payload": payload})
            await asyncio.sleep(0.01)
        return None

    async def _handle(self, request):
        if request.path == "/link":
            return await self._hold(request)
        if request.path.startswith("/upload/"):
            await self._record("upload", dict(request.headers))
            id = request.path.removeprefix("/upload/")
            self.files[id] = (self.files[id], await request.read())
            return web.Response(text="OK")
        bearer = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path.startswith("/files-pri/"):
            if bearer != TOKEN or request.path not in self.files:
                return web.Response(text="<html>Sign in</html>", content_type="text/html")
            return web.Response(body=self.files[request.path])
        method = request.path.removeprefix("/api/")
        is_json = request.content_type == "application/json"
        require(not (is_json and method in READ_ONLY_FORMS), "invalid_arguments")
        fields = await request.json() if is_json else dict(await request.post())
        require(bearer == (APP_TOKEN if method == "apps.connections.open" else TOKEN), "invalid_auth")
        await self._record(method, fields)
        require(act := getattr(self, f"_{method.replace('.', '_')}", None), "unknown_method")
        return web.json_response({"ok": True} | act(fields))

    async def _hold(self, request):
        socket = web.WebSocketResponse()
        await socket.prepare(request)
        await socket.send_json({"type": "hello", "num_connections": 1})
        self.socket = socket
        async for frame in socket:
            if frame.type is web.WSMsgType.TEXT:
                self.acknowledged.add(frame.json()["envelope_id"])
        return socket

    def _apps_connections_open(self, fields):
        return {"url": f"{self.url.replace('http', 'ws')}/link?ticket={next(self._ids)}"}

    def _auth_test(self, fields):
        return {"user_id": BOT, "bot_id": "B1", "team_id": "T1"}

    def _users_info(self, fields):
        return {"user": {"id": fields["user"], "real_name": f"Person {fields['user'][1:]}"}}

    def _files_info(self, fields):
        path = f"/files-pri/{fields['file']}"
        require(path in self.files, "file_not_found")
        return {"file": {"id": fields["file"], "name": "shared.txt", "url_private": self.url + path}}

    def _conversations_open(self, fields):
        return {"channel": {"id": f"D{fields['users'][1:]}"}}

    def _assistant_threads_setStatus(self, fields):
        require(fields.get("channel_id") and fields.get("thread_ts"), "invalid_arguments")
        return {}

    def _reactions_add(self, fields):
        require(fields.get("channel") and fields.get("timestamp"), "no_item_specified")
        return {}

    def _chat_postMessage(self, fields):
        require(re.fullmatch(r"[CDGU]\w+", fields["channel"]), "channel_not_found")
        buttons = check_message(fields)
        channel = re.sub("^U", "D", fields["channel"])
        if self._is_over_rate(channel, 3, 3):  # It allows short bursts above one a second.
            limited = {"ok": False, "error": "ratelimited"}
            raise Refused(web.json_response(limited, status=429, headers={"retry-after": "1"}))
        self.received.append(Received(channel, html.unescape(fields["text"]), fields, buttons))
        return {"channel": channel, "ts": f"1700000000.{next(self._ids):06}"}

    def _files_getUploadURLExternal(self, fields):
        require(int(fields["length"]) and fields["filename"], "invalid_arguments")
        self.files[id := f"F{next(self._ids)}"] = fields["filename"]
        return {"file_id": id, "upload_url": f"{self.url}/upload/{id}"}

    def _files_completeUploadExternal(self, fields):
        require(re.fullmatch(r"[CDG]\w+", fields["channel_id"]), "invalid_arguments")
        for file in json.loads(fields["files"]):
            require(isinstance(self.files.get(file["id"]), tuple), "file_not_found")
            self.received.append(
                Received(fields["channel_id"], fields=fields, file=self.files.pop(file["id"]))
            )
        return {}


def check_message(fields):
    """Returns its buttons."""
    require(fields["text"].strip(), "no_text")
    require(len(fields["text"]) <= 4000, "msg_too_long")
    buttons = {}
    for block in fields.get("blocks", []):
        if block["type"] == "section":
            require(1 <= len(block["text"]["text"]) <= 3000, "invalid_blocks")
            continue
        elements = block["elements"]
        require(len({each["action_id"] for each in elements}) == len(elements) <= 25, "invalid_blocks")
        require(all(1 <= len(each["text"]["text"]) <= 75 for each in elements), "invalid_blocks")
        buttons |= {each["text"]["text"]: each["value"] for each in elements}
    return buttons
