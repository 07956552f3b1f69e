"""Processes that are pinned to a core, with the CPU time and memory that they use."""

import asyncio
import os
import shutil
import socket
import subprocess
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.installs import cache_folder, program

CORES = sorted(os.sched_getaffinity(0))
SERVER_CORE, LOAD_CORE = CORES[0], CORES[-1]
MIB = 1024 * 1024


async def until(condition: Callable[[], Awaitable[object]], what: str, seconds: float = 120) -> None:
    deadline = time.monotonic() + seconds
    while not await condition():
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Waited {seconds} s for {what}.")
        await asyncio.sleep(0.005)


class Process:
    """Listens on a free loopback port, and works in a folder of its own that is removed after it."""

    name: str
    core = SERVER_CORE

    def __init__(self) -> None:
        # The system's temporary folder may be in memory, where a sync costs nothing.
        self.folder = Path(tempfile.mkdtemp(dir=cache_folder("scratch")))
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        # Nothing else is inherited, so no key, proxy or tracing setting reaches a contender.
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(self.folder), "LANG": "C.UTF-8"}
        self._log = self.folder / "output.log"
        self._log.touch()

    def command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    async def is_ready(self) -> bool:
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
            return True
        return False

    async def disconnect(self) -> None:
        """Close the benchmark's own connections to it."""

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object, /) -> None:
        await self.kill()
        if error and self.output():
            error.add_note(f"{self.name} wrote:\n{self.output()[-600:]}")
        await self.disconnect()
        shutil.rmtree(self.folder)

    async def start(self) -> float:
        """Returns the seconds until it was ready."""
        command, began = self.pinned(*self.command()), time.perf_counter()
        with self._log.open("a") as log:
            self._process = psutil.Popen(
                command,
                cwd=self.folder,
                env=self.environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )
        await until(self._is_up, f"{self.name} to start")
        return time.perf_counter() - began

    async def stop(self) -> None:
        self._process.terminate()
        await asyncio.to_thread(self._process.wait, 60)

    async def kill(self) -> None:
        """As `kill -9` does."""
        if hasattr(self, "_process") and self._process.poll() is None:
            self._process.kill()
            await asyncio.to_thread(self._process.wait)

    async def settle(self) -> None:
        """Wait until it has no work left."""

        async def is_idle() -> bool:
            before = self.cpu_seconds()
            await asyncio.sleep(0.15)
            return self.cpu_seconds() - before < 0.003

        await until(is_idle, f"{self.name} to fall idle")

    def output(self) -> str:
        return self._log.read_text()

    def pinned(self, *command: str | Path) -> list[str]:
        return [program("taskset"), "--cpu-list", str(self.core), *map(str, command)]

    def cpu_seconds(self) -> float:
        """User and system time, over all of its threads and children."""
        # This is the id that clock_getcpuclockid(3) gives. The figures in /proc count only hundredths.
        return sum(time.clock_gettime(~process.pid << 3 | 2) for process in self._family())

    def memory_mib(self) -> float:
        return sum(process.memory_info().rss for process in self._family()) / MIB

    def _family(self) -> list[psutil.Process]:
        return [self._process, *self._process.children(recursive=True)]

    async def _is_up(self) -> bool:
        if self._process.poll() is not None:
            raise BenchmarkError(f"{self.name} stopped.")
        return await self.is_ready()
