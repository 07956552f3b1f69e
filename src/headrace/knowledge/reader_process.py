"""Reads and splits documents in a process of its own.

A parser may hold the GIL for minutes, crash, or use up memory. None of that must reach live traffic.
"""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress

from msgspec import msgpack

from headrace.common import limits
from headrace.knowledge.content import Content

_SIZE_BYTES = 8


class ReaderProcess:
    """It starts on first use, and again after it has died."""

    def __init__(self) -> None:
        self._process: Process | None = None
        self._turn = asyncio.Lock()

    async def read(self, data: bytes, format: str, name: str, title: str | None = None) -> Content:
        async with self._turn:
            try:
                async with asyncio.timeout(limits.DOCUMENT_SECONDS):
                    return await self._ask(msgpack.encode((data, format, name, title)))
            except BaseException as error:
                await self.close()
                if isinstance(error, TimeoutError):
                    return Content(error=f"Reading it took more than {limits.DOCUMENT_SECONDS} s. Split it.")
                if isinstance(error, asyncio.IncompleteReadError | ConnectionError):
                    return Content(error="The reader crashed on it. It is damaged, or needs too much memory.")
                raise

    async def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate(b"")

    async def _ask(self, request: bytes) -> Content:
        if self._process is None or self._process.returncode is not None:
            # A new session keeps Ctrl-C from reaching the process. It exits when its stdin closes.
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                "-m",
                __name__,
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                start_new_session=True,
            )
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        requests.write(_framed(request))
        await requests.drain()
        reply = await replies.readexactly(int.from_bytes(await replies.readexactly(_SIZE_BYTES)))
        return msgpack.decode(reply, type=Content)


def _framed(message: bytes) -> bytes:
    return len(message).to_bytes(_SIZE_BYTES) + message


def _read(data: bytes, format: str, name: str, title: str | None) -> Content:
    from headrace.common.errors import HeadraceError
    from headrace.knowledge.readers import read
    from headrace.knowledge.splitting import split

    try:
        document = read(data, format)
        document.title = title or document.title
        content = split(document, name)
    except HeadraceError as error:
        return Content(error=error.message)
    if not content.pieces:
        content.error = "It has no text besides its navigation." if content.links else "It has no text."
    return content


def _serve() -> None:
    if sys.platform == "linux":
        import resource

        os.nice(limits.INDEXING_NICENESS)
        resource.setrlimit(resource.RLIMIT_DATA, (limits.READER_BYTES, limits.READER_BYTES))
    requests, replies = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr  # A library may print.
    while size := int.from_bytes(requests.read(_SIZE_BYTES)):
        replies.write(_framed(msgpack.encode(_read(*msgpack.decode(requests.read(size))))))
        replies.flush()


if __name__ == "__main__":
    _serve()
