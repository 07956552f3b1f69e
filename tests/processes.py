"""The real command line and server, as processes."""

import asyncio
import inspect
import json
import re
import sys
from dataclasses import dataclass

import httpx2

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


class Server:
    def __init__(self, folder, arguments=()):
        self._folder = folder
        self._arguments = arguments
        self._port = "0"
        self.log = folder / f"server{''.join(arguments)}.log"
        self.process = self.http = None

    async def start(self):
        """After `kill`, it starts again on the same port."""
        with self.log.open("w") as log:
            serve = (*HEADRACE, "serve", "--port", self._port, *self._arguments)
            self.process = await asyncio.create_subprocess_exec(
                *serve, cwd=self._folder, stdout=log, stderr=log
            )
        link = await until(self._link, 800)
        self.url, self._port, self.token = link.groups()
        self.http = httpx2.AsyncClient(base_url=self.url, timeout=60, trust_env=False)
        return self

    async def api(self, method, path, json=None, **query):
        headers = {"authorization": f"Bearer {self.token}"}
        return await self.http.request(method, f"/api{path}", json=json, params=query, headers=headers)

    async def kill(self):
        """As `kill -9` does."""
        if self.process.returncode is None:
            self.process.kill()
        await self.process.wait()
        if self.http:
            await self.http.aclose()

    def _link(self):
        assert self.process.returncode is None, self.log.read_text()
        return re.search(r"(http://[\d.]+:(\d+))/\?token=(\S+)\n", self.log.read_text())
