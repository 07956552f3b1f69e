"""A loopback relay in front of a service that the tests started, to stand for the network between."""

import asyncio
from contextlib import suppress


class Relay:
    def __init__(self, port, ssl=None):
        self._upstream, self._ssl = port, ssl
        self._connections = {}
        self._silenced = set()
        self._last_words = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._forward, "127.0.0.1", 0, ssl=self._ssl)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        await self.cut()

    async def cut(self):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections)

    def fall_silent(self):
        """The open connections carry nothing more and stay open, as when a machine vanishes. New ones work."""
        self._silenced.update(self._connections)

    def lose_answer_to(self, words):
        """The next request that holds these bytes arrives, and its sender's connection breaks."""
        self._last_words = words

    async def _forward(self, reader, writer):
        task = asyncio.current_task()
        self._connections[task] = writers = [writer]

        async def pipe(source, sink):
            with suppress(OSError):
                while (data := await source.read(65536)) and task not in self._silenced:
                    sink.write(data)
                    if source is reader and self._last_words and self._last_words in data:
                        self._last_words = None
                        writer.transport.abort()
            if task not in self._silenced:
                sink.close()

        with suppress(asyncio.CancelledError):
            answers, requests = await asyncio.open_connection("127.0.0.1", self._upstream)
            writers.append(requests)
            await asyncio.gather(pipe(reader, requests), pipe(answers, writer), asyncio.Event().wait())
        for each in writers:
            each.transport.abort()
