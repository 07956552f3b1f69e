import pytest

from headrace import Agent
from headrace.engine.effects import Stage
from headrace.testing.clock import ManualClock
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
    agent.engine.observers.append(lambda run, result: result.has_ended and ended.append(result))
    return ended


@pytest.fixture
def plant(project, mosquitto, monkeypatch):
    """Opens a flow on the broker, and returns the list of its ended runs."""
    project.settings(mosquitto.settings)

    start, watched = Agent.start, {}

    def watch_and_start(agent, **options):
        watched[agent] = watch(agent)  # What the broker has kept runs before the project is open.
        return start(agent, **options)

    monkeypatch.setattr(Agent, "start", watch_and_start)

    async def open(flow=None):
        ended = watched[await project.open(flow)]
        await connected(project)
        return ended

    return open


class Bench:
    """A project with no broker, on a clock that the test moves. Actions are recorded in `sent`."""

    def __init__(self, project):
        self.project = project
        self.clock = ManualClock(1_800_000_000.0)
        self.ended, self.sent = [], []
        self.outcome = lambda effect: None
        project.settings('brokers: {default: {url: "mqtt://unused.invalid"}}')

    async def open(self, flow=None, down_for=0):
        project = self.project
        if flow:
            project.flow(flow)
        await project.close()
        self.clock = ManualClock(self.clock.now() + down_for)
        opening = Agent.prepare(project.root, clock=self.clock)
        project.agent = self.agent = await project._open.enter_async_context(opening)
        self.engine = engine = self.agent.engine
        engine.is_offline, engine.middleware[Stage.STUB] = True, self._perform
        self.ended = watch(self.agent)
        await self.agent.start()
        assert self.agent.deployment.ok, self.agent.deployment.problems
        await self.wait(0)

    async def wait(self, seconds):
        await self.clock.advance(seconds, self.engine.quiet)

    async def _perform(self, call_next, call):
        effect = call.effect
        if effect.only_reads:
            return await call_next(call)
        self.outcome(effect)
        self.sent.append(effect.arguments)
        return None


@pytest.fixture
def bench(project):
    return Bench(project)
