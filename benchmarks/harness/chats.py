"""Users who chat with a server, and check that the model was sent the right history."""

import json
from collections import Counter
from collections.abc import Callable
from itertools import chain

from benchmarks.harness.contenders import LANGGRAPH
from benchmarks.harness.errors import expect
from benchmarks.harness.mock import message, reply_to
from benchmarks.harness.servers import Server

WINDOW = 10


class Chats:
    def __init__(self, server: Server) -> None:
        self.turns: Counter[int] = Counter()
        self.window = WINDOW
        self._server = server

    async def turn(self, user: int) -> None:
        body, answer = self._next(user)
        await self._server.exchange("chat", body, {"answer": answer})

    async def streamed_turn(self, user: int, on_first_token: Callable[[], None] = lambda: None) -> None:
        body, answer = self._next(user)
        text, event = "", {}
        headers = {"accept": "text/event-stream"}
        async with self._server.http.post("/webhook/chat", json=body, headers=headers) as response:
            async for line in response.content:
                if line.startswith(b"data:") and (event := json.loads(line[5:]))["type"] == "token":
                    if not text:
                        on_first_token()
                    text += event["text"]
        expect((text, event.get("type")), (answer, "done"), "The streamed answer and its last event")

    async def fill_window(self, user: int) -> None:
        """LangGraph is handed the messages in one write, which saves minutes and keeps its database small."""
        if self._server.name != LANGGRAPH:
            for _ in range(self.window):
                await self.turn(user)
            return
        turns = [
            (("user", message(f"{user}/{number}")), ("assistant", self._answer(user, number)))
            for number in range(self.window)
        ]
        await self._server.webhook("fill", {"user_id": f"user{user}", "messages": list(chain(*turns))})
        self.turns[user] = self.window

    def _next(self, user: int) -> tuple[dict[str, str], str]:
        number = self.turns[user]
        self.turns[user] += 1
        return {"user_id": f"user{user}", "message": message(f"{user}/{number}")}, self._answer(user, number)

    def _answer(self, user: int, number: int) -> str:
        remembered = min(number, self.window)
        return reply_to(2 * remembered + 1, f"{user}/{number - remembered}", f"{user}/{number}")
