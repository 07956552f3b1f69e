"""How the brokers and the state cycles are doing. In a cluster, the process that holds them answers."""

import asyncio
from typing import TYPE_CHECKING, Protocol, cast, runtime_checkable

from typing_extensions import TypedDict

from headrace.common.errors import HeadraceError
from headrace.engine import operator
from headrace.engine.backend import Backend
from headrace.engine.core import Engine

if TYPE_CHECKING:
    from headrace.integrations.mqtt.state_cycle import StateCycle

_ANSWER_SECONDS = 3


class BrokerHealth(TypedDict):
    name: str
    connected: bool
    healthy: bool
    """It is connected, no subscription has failed, and no backlog is full."""
    error: str | None


class BrokerStatus(BrokerHealth):
    url: str | None
    since: str | None
    """When the connection was made."""
    version: str | None
    """The MQTT version in use."""
    subscriptions: list[str]
    failedSubscriptions: list[str]
    received: int
    waiting: int
    dropped: int
    droppedByBroker: int
    published: int


class StateCycleStatus(TypedDict):
    node: str
    topics: int
    dropped: int
    lastSnapshot: str | None
    runId: str | None
    """The run of the cycle that is in progress."""


@runtime_checkable
class HasCycle(Protocol):
    def cycle(self, engine: Engine) -> "StateCycle": ...


async def brokers(engine: Backend) -> list[BrokerStatus]:
    return await _describe_brokers(engine) if engine.settings.brokers else []


async def states(engine: Backend) -> list[StateCycleStatus]:
    return await _describe_states(engine) if _with_cycles(engine) else []


async def broker_faults(engine: Backend) -> list[str]:
    """For a health check: a sentence for each broker that the live flows need and cannot use. It never raises."""
    faulty = (each for each in await brokers_in_use(engine) if not each["healthy"])
    return [f'Broker "{each["name"]}": {each["error"] or "It is not connected yet."}' for each in faulty]


async def brokers_in_use(engine: Backend) -> list[BrokerHealth]:
    """Answers within a few seconds. If no worker does, each has only `name`, `connected`, `healthy` and `error`."""
    if not engine.settings.brokers:
        return []
    used = {node.broker_name for node in engine.graph.nodes.values()}
    if not (names := [name for name in engine.settings.brokers if name in used]):
        return []
    try:
        return [each for each in await engine.service(_Inquiry).ask() if each["name"] in names]
    except (TimeoutError, HeadraceError):
        error = f"No worker has reported on it within {_ANSWER_SECONDS} s."
        return [{"name": name, "connected": False, "healthy": False, "error": error} for name in names]


class _Inquiry:
    """Callers share one question, so that frequent checks do not pile up while no worker answers."""

    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._task: asyncio.Task[list[BrokerStatus]] | None = None

    async def ask(self) -> list[BrokerStatus]:
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(brokers(self._engine))
            self._task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.wait_for(asyncio.shield(self._task), _ANSWER_SECONDS)

    async def close(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])


@operator.command
async def _describe_brokers(engine: Engine) -> list[BrokerStatus]:
    # A project without a broker never loads the client.
    from headrace.integrations.mqtt.broker import Brokers

    return [cast(BrokerStatus, broker.status()) for broker in engine.service(Brokers).by_name.values()]


@operator.command
async def _describe_states(engine: Engine) -> list[StateCycleStatus]:
    return [cast(StateCycleStatus, node.cycle(engine).status()) for node in _with_cycles(engine)]


def _with_cycles(engine: Backend) -> list[HasCycle]:
    return [node for node in engine.graph.nodes.values() if isinstance(node, HasCycle)]
