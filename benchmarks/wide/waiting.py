"""Many conversations that wait for their users."""

from collections import Counter
from random import Random

from benchmarks.compared.webhook import CONNECTIONS
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import repeat
from benchmarks.harness.scenario import Bench, scenario

_TURNS = 1000


class Crowd:
    def __init__(self, server: Headrace, size: int) -> None:
        self.server, self.size = server, size
        self.turns: Counter[int] = Counter()
        self._random = Random(0)

    async def speak(self, user: int) -> None:
        self.turns[user] += 1
        reply = await self.server.webhook("waiting", {"sessionId": f"user{user}", "message": "Hello"})
        expect((reply["status"], reply["response"]), ("waiting", f"Turn {self.turns[user]}"), "The turn")

    async def anyone_speaks(self, _: int) -> None:
        await self.speak(self._random.randrange(self.size))


@scenario()
async def waiting_conversations(bench: Bench) -> None:
    """A turn among 100,000 conversations that wait for their users, and among ten."""
    crowds = [Crowd(await bench.start(Headrace("waiting")), size) for size in (10, bench.size(100_000, 2000))]
    for crowd in crowds:
        await repeat(crowd.server, crowd.speak, crowd.size, CONNECTIONS)
    for crowd in bench.rounds(crowds, 3):
        load = await repeat(crowd.server, crowd.anyone_speaks, _TURNS, 1)
        values = load.in_microseconds() | {"Memory (MiB)": crowd.server.memory_mib()}
        bench.figures.record(f"Among {crowd.size:,}", values)
    for crowd in crowds:
        await crowd.server.expect_stored(crowd.turns.total(), "waiting")
        await crowd.server.stop()
        values = {"Start (s)": await crowd.server.start(), "Memory after it (MiB)": crowd.server.memory_mib()}
        bench.figures.record(f"Among {crowd.size:,}", values)
