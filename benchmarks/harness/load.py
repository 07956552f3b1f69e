"""Puts a server under load, and measures what each operation cost it."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.installs import program
from benchmarks.harness.processes import Process
from benchmarks.harness.servers import Server

CPU_US, CPU_MS, THROUGHPUT, P99 = "CPU each (µs)", "CPU each (ms)", "Per second", "p99 (ms)"
Exchange = tuple[object, object]
"""A request's body, and the right answer to it."""


@dataclass(frozen=True)
class Load:
    count: int
    cpu: float
    """The server's seconds for each operation."""
    per_second: float
    p99: float

    def in_microseconds(self) -> dict[str, float]:
        return {CPU_US: self.cpu * 1e6, THROUGHPUT: self.per_second, P99: self.p99 * 1e3}

    def in_milliseconds(self) -> dict[str, float]:
        return {CPU_MS: self.cpu * 1e3, THROUGHPUT: self.per_second, P99: self.p99 * 1e3}


def percentile(samples: Sequence[float], rank: float) -> float:
    return sorted(samples)[int(len(samples) * rank / 100)]


async def timed(work: Awaitable[object]) -> float:
    began = time.perf_counter()
    await work
    return time.perf_counter() - began


async def repeat(
    server: Process, operation: Callable[[int], Awaitable[object]], count: int, at_once: int
) -> Load:
    """Run `operation(0)` to `operation(count - 1)`, each of which checks its own answer."""
    numbers, latencies = iter(range(count)), list[float]()

    async def work() -> None:
        for number in numbers:
            latencies.append(await timed(operation(number)))

    cpu = server.cpu_seconds()
    seconds = await timed(asyncio.gather(*(work() for _ in range(at_once))))
    return Load(count, (server.cpu_seconds() - cpu) / count, count / seconds, percentile(latencies, 99))


async def paced(
    operation: Callable[[int], Awaitable[object]], per_second: int, seconds: float
) -> list[float]:
    """The latencies of operations that start on schedule, however slowly earlier ones are answered."""
    tasks, began = [], time.perf_counter()
    for number in range(int(per_second * seconds)):
        await asyncio.sleep(began + number / per_second - time.perf_counter())
        tasks.append(asyncio.create_task(timed(operation(number))))
    return await asyncio.gather(*tasks)


async def typical_ms(operation: Callable[[], Awaitable[object]], times: int = 5) -> float:
    return median([await timed(operation()) for _ in range(times)]) * 1e3


async def hammer(
    server: Server, path: str, exchanges: Sequence[Exchange], seconds: int, connections: int
) -> Load:
    """Load from wrk, for webhooks that answer faster than Python can ask."""
    for body, answer in (exchanges[0], exchanges[-1]):
        await server.exchange(path, body, answer)
    script = Path(__file__).with_name("wrk.lua")
    texts = [json.dumps(each, separators=(",", ":")) for exchange in exchanges for each in exchange]
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"--script={script}"]
    cpu = server.cpu_seconds()
    wrk = await asyncio.create_subprocess_exec(
        program("wrk"), *options, f"{server.url}/webhook/{path}", "--", *texts, stdout=asyncio.subprocess.PIPE
    )
    tally = json.loads((await wrk.communicate())[0].splitlines()[-1])
    if tally["wrong"] or not tally["answered"]:
        raise BenchmarkError(f"{server.name} gave wrong answers or none: {tally}.")
    # wrk hangs up on its last requests, so let the server finish them and count them in.
    await server.settle()
    cpu_each = (server.cpu_seconds() - cpu) / tally["sent"]
    return Load(tally["answered"], cpu_each, tally["answered"] / tally["seconds"], tally["p99"])
