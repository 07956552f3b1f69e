"""A scenario is an async function of a `Bench`, which starts its processes and takes its figures."""

import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import aiohttp

from benchmarks.harness.contenders import Contender, Headrace
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.processes import Process
from benchmarks.harness.results import Ceiling, Figures, Ratio, Result

T = TypeVar("T")
P = TypeVar("P", bound=Process)


@dataclass(frozen=True)
class Options:
    is_quick: bool
    with_peers: bool
    steady_seconds: int | None
    data: Path | None


@dataclass
class Bench:
    options: Options
    figures: Figures = field(default_factory=Figures)
    processes: AsyncExitStack = field(default_factory=AsyncExitStack)

    def size(self, full: T, quick: T) -> T:
        return quick if self.options.is_quick else full

    def sizes(self, full: int, quick: int) -> tuple[int, int]:
        """A tenth of the size and then all of it, to show how a cost grows."""
        return self.size(full, quick) // 10, self.size(full, quick)

    def entrants(self, *peers: type[Contender]) -> list[type[Contender]]:
        return [Headrace, *peers] if self.options.with_peers else [Headrace]

    async def start(self, process: P) -> P:
        """It is stopped when the scenario ends."""
        await self.processes.enter_async_context(process)
        return process

    def rounds(self, contenders: Sequence[T], count: int) -> Iterator[T]:
        """Each contender once a round, in an order that reverses so that drift favours none."""
        for number in range(self.size(count, 1)):
            yield from reversed(contenders) if number % 2 else contenders


@dataclass(frozen=True)
class Scenario:
    measure: Callable[[Bench], Awaitable[None]]
    targets: Sequence[Ratio | Ceiling]

    @property
    def name(self) -> str:
        return self.measure.__name__.replace("_", "-")

    @property
    def summary(self) -> str:
        return (self.measure.__doc__ or "").partition("\n")[0]

    async def run(self, options: Options) -> Result:
        bench, began = Bench(options), time.perf_counter()
        try:
            async with bench.processes:
                await self.measure(bench)
        except (BenchmarkError, aiohttp.ClientError, TimeoutError) as error:
            failure = "\n".join([str(error) or repr(error), *getattr(error, "__notes__", ())])
            return Result(self.name, bench.figures, [], time.perf_counter() - began, failure)
        verdicts = [verdict for target in self.targets if (verdict := target.judge(bench.figures))]
        return Result(self.name, bench.figures, verdicts, time.perf_counter() - began, None)


def scenario(*targets: Ratio | Ceiling) -> Callable[[Callable[[Bench], Awaitable[None]]], Scenario]:
    return lambda measure: Scenario(measure, targets)
