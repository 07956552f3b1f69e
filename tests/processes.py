"""The real command line and server, as processes."""

import asyncio
import inspect
import json
import re
import sys
from dataclasses import dataclass
from itertools import count

import httpx2

from tests.api_schema import checked
from tests.ports import free_port

HEADRACE = (sys.executable, "-m", "headrace")


async def until(condition, seconds=30):
    """The first truthy value of a function, sync or async, that is asked again and again."""
    async with asyncio.timeout(seconds):
        while True:
            value = condition()
            if value := await value if inspect.isawaitable(value) else value:
                return value
            await asyncio.sleep(0.01)


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def command(folder, *arguments, stdin=""):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
    process = await asyncio.create_subprocess_exec(*HEADRACE, *arguments, cwd=folder, **pipes)
    out, err = await process.communicate(stdin.encode())
    return Finished(process.returncode, out.decode(), err.decode())


class Process:
    _numbers = count()

    def __init__(self, folder):
        self._folder = folder
        self.log = folder / f"{type(self).__name__.lower()}{next(self._numbers)}.log"
        self.process = None

    async def launch(self, arguments, greeting):
        """Returns the match of `greeting` in what it prints."""

        def greeted():
            assert self.process.returncode is None, self.log.read_text()
            return re.search(greeting, self.log.read_text())

        with self.log.open("w") as log:
            self.process = await asyncio.create_subprocess_exec(
                *HEADRACE, *arguments, cwd=self._folder, stdout=log, stderr=log
            )
        return await until(greeted, 800)

    async def kill(self):
        """As `kill -9` does."""
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()


class Worker(Process):
    async def start(self):
        await self.launch(["worker"], "Headrace is working")
        return self


class Server(Process):
    def __init__(self, folder, arguments=()):
        super().__init__(folder)
        self._arguments = arguments
        self._port = str(free_port())
        self.http = None

    async def start(self):
        """After `kill`, it starts again on the same port."""
        serve = ("serve", "--port", self._port, *self._arguments)
        link = await self.launch(serve, r"(http://[\d.]+:(\d+))/\?token=(\S+)\n")
        self.url, self._port, self.token = link.groups()
        self.http = httpx2.AsyncClient(base_url=self.url, timeout=60, trust_env=False)
        return self

    async def api(self, method, path, json=None, **query):
        headers = {"authorization": f"Bearer {self.token}"}
        return checked(
            await self.http.request(method, f"/api{path}", json=json, params=query, headers=headers)
        )

    async def kill(self):
        await super().kill()
        if self.http:
            await self.http.aclose()
