"""The sample package's channel, and the chat system at its other end. It serves to test what all channels share."""

import inspect
import json
import os
from itertools import count
from pathlib import Path

import pytest
from aiohttp import web

from headrace.integrations.channels.channel import Incoming
from headrace.integrations.channels.inbox import Inbox
from headrace.store import chat_queries
from headrace.store.chats import HandoverRow
from tests.processes import until

TOKEN = "the token of the relay"


class Relay:
    def __init__(self, project, site):
        self.project, self._site, self._ids = project, site, count(1)
        self.sent = []
        """The messages that it has accepted."""
        self.refuse = lambda message: None
        """Returns a response in place of accepting a message. A health check has None as its message."""
        site.answer = self._answer
        self.configure()

    def configure(self, more=""):
        channel = f'{{kind: relay, url: "{self._site.url}", token: {TOKEN}}}'
        self.project.settings(f"channels: {{chat: {channel}, team: {channel}}}\n{more}")

    async def write(self, text="", sender="1", **more):
        body = {"id": next(self._ids), "from": sender, "text": text, **more}
        response = await self.project.http.post(
            "/channels/chat", json=body, headers={"authorization": f"Bearer {TOKEN}"}
        )
        assert response.status_code == 200, response.text

    async def send_file(self, filename, media_type, data, text="", sender="1"):
        """The relay carries no files, so this goes straight to the inbox."""
        file = {"filename": filename, "mediaType": media_type, "data": data}
        place = {"chat": sender, "sender": sender, "address": {"to": sender}}
        message = Incoming(id=str(next(self._ids)), text=text, attachments=[file], **place)
        await Inbox(self.project.agent.engine, "chat").receive(message)

    def texts(self, to="1"):
        return [message["text"] for message in self.sent if message["to"] == to]

    async def heard(self, total, to="1"):
        await until(lambda: len(self.texts(to)) >= total, 20)
        return self.texts(to)

    async def ask(self, text="", sender="1", **more):
        """Write, and return the next message that comes."""
        to = more.get("room", sender)
        before = len(self.texts(to))
        await self.write(text, sender, **more)
        return (await self.heard(before + 1, to))[before]

    async def settle(self):
        """Wait until no run is running, and nothing is being sent."""

        async def is_idle():
            sql = (
                "SELECT 1 FROM runs WHERE status = 'running' UNION SELECT 1 FROM outbox WHERE state IN (?, ?)"
            )
            return not await self.project.agent.database.fetch(sql, ("queued", "sending"))

        await until(is_idle, 20)

    async def outbox(self, state):
        return [row for _, row in await chat_queries.outbox(self.project.agent.database, state, 100)]

    async def approvals(self):
        return (await self.project.api("GET", "/approvals")).json()["items"]

    async def decide(self, approved):
        [pending] = await until(self.approvals)
        await self.project.agent.decide(pending["id"], approved)

    async def handover(self):
        [*_, row] = await until(lambda: self.project.agent.engine.store.find(HandoverRow))
        return row

    async def _answer(self, request):
        message = json.loads(self._site.received[-1].body) if request.method == "POST" else None
        refusal = self.refuse(message)
        if (refusal := await refusal if inspect.isawaitable(refusal) else refusal) is not None:
            return refusal
        self.sent += [message] if message else []
        return web.json_response({})


@pytest.fixture
def relay(project, site, tmp_path, monkeypatch):
    installed = tmp_path / "installed/headrace_relay-1.0.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Name: headrace-relay\nVersion: 1.0\n")
    (installed / "entry_points.txt").write_text("[headrace.channels]\nrelay = headrace_relay:Relay\n")
    for folder in (installed.parent, Path(__file__).parents[2] / "examples/headrace-relay"):
        monkeypatch.syspath_prepend(folder)
        monkeypatch.setenv("PYTHONPATH", str(folder), prepend=os.pathsep)
    return Relay(project, site)
