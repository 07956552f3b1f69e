"""Visitors of a web channel without a browser. They follow the protocol in docs/widget.md."""

import asyncio
import json
from contextlib import suppress
from itertools import count

import aiohttp

from tests.processes import until

_GONE = (aiohttp.ClientError, OSError, TimeoutError)


class Tab:
    """One open stream of events, which connects again whenever it ends."""

    def __init__(self, visitors, headers):
        self._visitors, self.headers = visitors, headers
        self.messages = {}
        self.events = []
        self.connections = 0
        self.task = asyncio.create_task(self._follow())

    @property
    def conversation(self):
        return [self.messages[id] for id in sorted(self.messages)]

    async def _follow(self):
        while True:
            with suppress(*_GONE):
                async with self._visitors.request("GET", "/events", self.headers) as response:
                    async for line in response.content:
                        if line.startswith(b"data: ") and line.endswith(b"\n"):
                            await self._take(json.loads(line[6:]))
            await asyncio.sleep(0.1)

    async def _take(self, event):
        self.events.append(event)
        if event["type"] == "message":
            self.messages[event["message"]["id"]] = event["message"]
        elif event["type"] == "history":
            page, messages = event, event["messages"]
            while page["hasEarlier"]:
                page = await self._visitors.call("GET", f"/messages?before={messages[0]['id']}", self.headers)
                messages = page["messages"] + messages
            self.messages = {message["id"]: message for message in messages}
            self.connections += 1


class WebVisitors:
    def __init__(self, channel="site"):
        self.channel = channel
        """The channel's name in headrace.yaml."""
        self.settings = {"kind": "web"}
        self.server_url = None
        self._tabs, self._first_tabs, self._ids, self._latest = [], {}, count(1), None
        self._arriving = asyncio.Lock()

    async def __aenter__(self):
        self._http = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=5, sock_read=60),
            read_bufsize=4 * 1024 * 1024,
        )
        return self

    async def __aexit__(self, *_):
        for tab in self._tabs:
            tab.task.cancel()
        ends = await asyncio.gather(*(tab.task for tab in self._tabs), return_exceptions=True)
        await self._http.close()
        assert [end for end in ends if isinstance(end, Exception)] == []

    def request(self, method, path, headers=None, **options):
        url = f"{self.server_url}/channels/{self.channel}{path}"
        return self._http.request(method, url, headers=headers, **options)

    async def call(self, method, path, headers=None, json=None):
        """Try until the server answers, as the widget does."""
        while True:
            with suppress(*_GONE):
                async with self.request(method, path, headers, json=json) as response:
                    if response.status < 500 and response.status != 429:
                        assert response.ok, await response.text()
                        return await response.json()
            await asyncio.sleep(0.1)

    def open_tab(self, headers):
        self._tabs.append(Tab(self, headers))
        return self._tabs[-1]

    async def tab(self, sender=1):
        """A visitor's first tab, once it has connected."""
        async with self._arriving:
            if sender not in self._first_tabs:
                secret = (await self.call("POST", "/visitors"))["secret"]
                self._first_tabs[sender] = tab = self.open_tab({"headrace-visitor": secret})
                await until(lambda: tab.connections, 120)
        return self._first_tabs[sender]

    async def write(self, sender, text):
        return await self.post(sender, text=text)

    async def press(self, sender, label):
        """Press the latest button with this label, once it is shown."""
        tab = await self.tab(sender)
        [*_, offer] = await until(
            lambda: [each for each in tab.conversation if label in each.get("choices", ())]
        )
        return await self.post(
            sender, choice={"message": offer["id"], "index": offer["choices"].index(label)}
        )

    async def post(self, sender, **fields):
        self._latest = (await self.tab(sender)).headers, {"id": f"m{next(self._ids)}", **fields}
        return await self.redeliver()

    async def redeliver(self):
        return self._latest and (await self.call("POST", "/messages", *self._latest))["message"]

    def texts(self, sender=1):
        shown = self._first_tabs[sender].conversation if sender in self._first_tabs else []
        return [message["text"] for message in shown if message["sender"] != "customer"]

    async def heard(self, total, sender=1):
        await until(lambda: len(self.texts(sender)) >= total, 20)
        return self.texts(sender)
