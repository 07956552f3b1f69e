import heapq
from itertools import count

import pytest

from headrace import Agent
from headrace.engine.clock import Clock
from tests.mosquitto import mosquitto  # noqa: F401
from tests.processes import until


async def broker_status(server):
    return (await server.api("GET", "/brokers")).json()["items"][0]


async def connected(server, wanted=True):
    async def is_so():
        return (await broker_status(server))["connected"] == wanted

    await until(is_so)


def watch(agent):
    """A list that each run joins when it ends."""
    ended = []
    agent.engine.observers.append(
        lambda run, result: result.status in ("completed", "failed", "cancelled") and ended.append(result)
    )
    return ended


@pytest.fixture
def plant(project, mosquitto):  # noqa: F811
    """Opens a flow on the broker, and returns the list of its ended runs."""
    project.settings(mosquitto.settings)

    async def open(flow=None):
        ended = watch(await project.open(flow))
        await connected(project)
        return ended

    return open


class _Timer:
    def __init__(self, callback):
        self.callback = callback

    def cancel(self):
        self.callback = None


class Bench(Clock):
    """A project with no broker, on a clock that the test moves. Actions are recorded in `sent`."""

    def __init__(self, project):
        self.project = project
        self.time = 1_800_000_000.0
        self.now = lambda: self.time
        self.ended, self.sent = [], []
        self.outcome = lambda effect: None
        self._timers, self._order = [], count()
        project.settings('brokers: {default: {url: "mqtt://unused.invalid"}}')

    def call_at(self, when, callback):
        heapq.heappush(self._timers, (when, next(self._order), timer := _Timer(callback)))
        return timer

    async def open(self, flow=None, down_for=0):
        project = self.project
        if flow:
            project.flow(flow)
        await project.close()
        self.time += down_for
        project.agent = self.agent = await project._open.enter_async_context(
            Agent.prepare(project.root, clock=self)
        )
        self.engine = engine = self.agent.engine
        engine.is_offline, engine.perform = True, self._perform
        self.ended = watch(self.agent)
        await self.agent.start()
        assert self.agent.deployment.ok, self.agent.deployment.problems
        await self.wait(0)

    async def wait(self, seconds):
        end = self.time + seconds
        await self.engine.quiet()
        while self._timers and self._timers[0][0] <= end:
            when, _, timer = heapq.heappop(self._timers)
            if timer.callback:
                self.time = max(self.time, when)
                timer.callback()
                await self.engine.quiet()
        self.time = end

    async def _perform(self, step, effect, key):
        if effect.only_reads:
            return await effect.call(key)
        self.outcome(effect)
        self.sent.append(effect.arguments)
        return None


@pytest.fixture
def bench(project):
    return Bench(project)
