"""What the stand-ins for hosted platforms share: a server, deliveries that are repeated, and what people received."""

import asyncio
import inspect
import time
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import count

import aiohttp
from aiohttp import web


def utf16_length(text):
    return len(text.encode("utf-16-le")) // 2


class Refused(Exception):
    def __init__(self, response):
        self.response = response


@dataclass
class Received:
    chat: object
    text: str = ""
    fields: dict = field(default_factory=dict)
    buttons: dict = field(default_factory=dict)
    """The data of each, by its label."""
    file: tuple | None = None
    """Its name and its bytes."""


class StandIn:
    """A sender is a small number, and has a direct chat with the bot."""

    def __init__(self, name):
        self.name = name
        """The channel's name in headrace.yaml."""
        self.server_url = None
        self.received = []
        self.calls = []
        """The name and fields of each call, whether it was refused or not."""
        self.throttled = 0
        """How many calls went over a rate limit."""
        self.refuse = lambda method, fields: None
        """Returns a response in place of acting on a call. It may be async."""
        self.files = {}
        self._ids, self._latest, self._sent_at = count(1), None, defaultdict(list)

    async def __aenter__(self):
        application = web.Application(client_max_size=60 * 1024 * 1024)
        application.router.add_route("*", "/{path:.*}", self._answer)
        self._runner = web.AppRunner(
            application, shutdown_timeout=0.1, handler_cancellation=True, access_log=None
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self._client = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))
        return self

    async def __aexit__(self, *_):
        await self._client.close()
        await self._runner.cleanup()

    async def write(self, sender, text, **more):
        """Returns once Headrace has acknowledged the message."""
        self._latest = delivery = self.message(sender, text, **more)
        await self.deliver(delivery)

    async def redeliver(self):
        if self._latest:
            await self.deliver(self._latest)

    async def press(self, sender, label, chat=None):
        """Press the latest button with this label, in the sender's direct chat or in another."""
        chat = chat or self.chat_of(sender)
        shown = next(each for each in reversed(self.received) if each.chat == chat and label in each.buttons)
        await self.deliver(self.pressing(sender, shown, label))

    def texts(self, sender):
        return self.texts_in(self.chat_of(sender))

    def texts_in(self, chat):
        return [each.text for each in self.received if each.chat == chat and not each.file]

    def called(self, method):
        return [fields for name, fields in self.calls if name == method]

    async def post(self, body, headers):
        """One try. Returns the status and the body."""
        url = f"{self.server_url}/channels/{self.name}"
        async with self._client.post(url, data=body, headers=headers) as response:
            return response.status, await response.text()

    async def deliver(self, delivery):
        while True:
            try:
                status, answer = await self.post(*self.signed(delivery))
            except aiohttp.ClientError:
                pass
            else:
                if status == 200:
                    return
                assert status in (404, 429) or status >= 500, answer  # Any other would be refused for ever.
            await asyncio.sleep(0.1)

    async def _answer(self, request):
        try:
            return await self._handle(request)
        except Refused as refusal:
            return refusal.response

    async def _record(self, method, fields):
        self.calls.append((method, fields))
        refusal = self.refuse(method, fields)
        if (refusal := await refusal if inspect.isawaitable(refusal) else refusal) is not None:
            raise Refused(refusal)

    def _is_over_rate(self, key, most, seconds):
        now = time.monotonic()
        self._sent_at[key] = times = [each for each in self._sent_at[key] if each > now - seconds]
        if len(times) >= most:
            self.throttled += 1
            return True
        times.append(now)
        return False
