"""Many chat widgets that are open and idle."""

import asyncio
import json
from functools import partial
from random import Random

from benchmarks.compared.webhook import COMMANDS, CONNECTIONS
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import repeat, timed, typical_ms
from benchmarks.harness.scenario import Bench, scenario

_FLOW = {
    "nodes": [
        {"type": "chatTrigger", "name": "chat", "gather": 0},
        {"type": "say", "name": "echo", "text": "You said {{input.message}}"},
    ],
    "edges": [{"source": "chat", "target": "echo"}],
}
_MESSAGES = 1000
_IDLE_SECONDS = 24
"""Each stream is pinged once in this time."""


class Widgets:
    def __init__(self, server: Headrace) -> None:
        self._server, self._random = server, Random(0)
        self._open: list[tuple[str, asyncio.StreamReader, asyncio.StreamWriter]] = []

    async def open(self, _: int) -> None:
        secret = (await self._server.request("POST", "/channels/site/visitors"))["secret"]
        reader, writer = await asyncio.open_connection("127.0.0.1", self._server.port)
        self._open.append((secret, reader, writer))
        head = f"GET /channels/site/events HTTP/1.1\r\nhost: localhost\r\nheadrace-visitor: {secret}\r\n\r\n"
        writer.write(head.encode())
        expect(b"retry: 0" in await reader.readuntil(b"event: history"), True, "A stream that stays open")

    async def anyone_writes(self, number: int) -> None:
        secret, reader, _ = self._random.choice(self._open)
        body, headers = {"id": number, "text": str(number)}, {"headrace-visitor": secret}
        await self._server.request("POST", "/channels/site/messages", json=body, headers=headers)
        await asyncio.wait_for(reader.readuntil(json.dumps(f"You said {number}").encode()), 30)

    async def close(self) -> None:
        for _, _, writer in self._open:
            writer.close()


@scenario()
async def open_widgets(bench: Bench) -> None:
    """10,000 chat widgets on one process, each with its own visitor and stream."""
    for count in bench.sizes(10_000, 200):
        server = (
            Headrace("orders").write("flows/chat.yaml", _FLOW).configure(channels={"site": {"kind": "web"}})
        )
        async with server:
            widgets = Widgets(server)
            bench.processes.push_async_callback(widgets.close)
            figures = await _measure(server, widgets, count, bench.size(_IDLE_SECONDS, 1))
            bench.figures.record(f"{count:,} widgets", figures)
            await widgets.close()


async def _measure(server: Headrace, widgets: Widgets, count: int, idle_seconds: int) -> dict[str, float]:
    await widgets.open(0)
    memory = server.memory_mib()
    opening = await repeat(server, widgets.open, count - 1, CONNECTIONS)
    grown, cpu = server.memory_mib() - memory, server.cpu_seconds()
    await asyncio.sleep(idle_seconds)
    idle = (server.cpu_seconds() - cpu) / idle_seconds
    writing = await repeat(server, widgets.anyone_writes, _MESSAGES, 1)
    return {
        "Memory for each (KiB)": grown * 1024 / count,
        "CPU to get a secret and connect (µs)": opening.cpu * 1e6,
        "CPU while idle (% of a core)": idle * 100,
        "CPU for a message and its answer (µs)": writing.cpu * 1e6,
        "A webhook beside them (ms)": await typical_ms(partial(server.exchange, "orders", *COMMANDS[0]), 51),
        "Stop (s)": await timed(server.stop()),
    }
