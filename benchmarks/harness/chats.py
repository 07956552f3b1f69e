"""Users who chat with a server, and check that the model was sent the right history."""

from collections import Counter
from itertools import chain

from benchmarks.harness.contenders import LANGGRAPH
from benchmarks.harness.errors import expect
from benchmarks.harness.mock import message, reply_to
from benchmarks.harness.servers import Server

WINDOW = 10


class Chats:
    def __init__(self, server: Server, path: str = "chat", window: int = WINDOW) -> None:
        self.turns: Counter[int] = Counter()
        self._server, self._path, self._window = server, path, window

    async def turn(self, user: int) -> None:
        number = self.turns[user]
        self.turns[user] += 1
        body = {"user_id": f"user{user}", "message": message(f"{user}/{number}")}
        reply = await self._server.webhook(self._path, body)
        expect(reply, {"answer": self._answer(user, number)}, f"{self._server.name}'s answer")

    async def fill_window(self, user: int) -> None:
        """LangGraph is handed the messages in one write, which saves minutes and keeps its database small."""
        if self._server.name != LANGGRAPH:
            for _ in range(self._window):
                await self.turn(user)
            return
        turns = [
            (("user", message(f"{user}/{number}")), ("assistant", self._answer(user, number)))
            for number in range(self._window)
        ]
        await self._server.webhook("fill", {"user_id": f"user{user}", "messages": list(chain(*turns))})
        self.turns[user] = self._window

    def _answer(self, user: int, number: int) -> str:
        remembered = min(number, self._window)
        return reply_to(2 * remembered + 1, f"{user}/{number - remembered}", f"{user}/{number}")
