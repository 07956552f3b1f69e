"""Users who chat through a channel: Telegram, with a stand-in for its Bot API, or the web widget."""

import asyncio
import json
from itertools import count
from typing import Any, Self

from aiohttp import web

from benchmarks.harness.chats import Chats
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect

_ANSWER_SECONDS = 60


class TelegramChats(Chats):
    def __init__(self, server: Headrace) -> None:
        super().__init__(server)
        self._headrace, self._updates = server, count(1)
        self._secret: asyncio.Future[str] = asyncio.Future()
        self._answers: dict[int, asyncio.Future[str]] = {}

    async def __aenter__(self) -> Self:
        """Start the Bot API, and name it in the server's settings."""
        self._runner = web.ServerRunner(web.Server(self._answer_call, access_log=None))
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        channel = {"kind": "telegram", "token": "1:benchmark", "baseUrl": url, "messagesPerSecond": 100_000}
        self._headrace.configure(channels={"tg": channel}, server={"publicUrl": self._headrace.url})
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._runner.cleanup()

    async def turn(self, user: int) -> None:
        (body, expected), person, id = self._next(user), {"id": user + 1}, next(self._updates)
        answer = self._answers[person["id"]] = asyncio.Future[str]()
        message = {"message_id": id, "from": person, "chat": person, "text": body["message"]}
        headers = {"x-telegram-bot-api-secret-token": await self._secret}
        update = {"update_id": id, "message": message}
        async with self._server.http.post("/channels/tg", json=update, headers=headers) as response:
            expect(response.status, 200, "The status of a delivery")
        expect(await asyncio.wait_for(answer, _ANSWER_SECONDS), expected, "The answer on Telegram")

    async def _answer_call(self, request: web.BaseRequest) -> web.Response:
        fields = await request.json()
        if request.path.endswith("/setWebhook"):
            self._secret.set_result(fields["secret_token"])
        elif request.path.endswith("/sendMessage"):
            self._answers.pop(fields["chat_id"]).set_result(fields["text"])
        return web.json_response({"ok": True, "result": {}})


class WidgetChats(Chats):
    def __init__(self, server: Headrace) -> None:
        super().__init__(server)
        server.configure(channels={"site": {"kind": "web"}})
        self._visitors: dict[int, tuple[dict[str, str], Any]] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for _, stream in self._visitors.values():
            stream.close()

    async def turn(self, user: int) -> None:
        server = self._server
        if user not in self._visitors:
            headers = {
                "headrace-visitor": (await server.request("POST", "/channels/site/visitors"))["secret"]
            }
            self._visitors[user] = headers, await server.http.get("/channels/site/events", headers=headers)
        (headers, stream), (body, expected) = self._visitors[user], self._next(user)
        message = {"id": self.turns[user], "text": body["message"]}
        await server.request("POST", "/channels/site/messages", json=message, headers=headers)
        async with asyncio.timeout(_ANSWER_SECONDS):
            while b'"sender":"agent"' not in (line := await stream.content.readline()):
                pass
        expect(json.loads(line[5:])["message"]["text"], expected, "The answer in the widget")
