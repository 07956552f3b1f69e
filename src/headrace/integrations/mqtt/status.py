"""How the brokers and the state cycles are doing. In a cluster, the process that holds them answers."""

from typing import TYPE_CHECKING, Protocol, cast, runtime_checkable

from typing_extensions import TypedDict

from headrace.engine import operator
from headrace.engine.backend import Backend
from headrace.engine.core import Engine
from headrace.engine.inquiries import UNANSWERED, Inquiries

if TYPE_CHECKING:
    from headrace.integrations.mqtt.state_cycle import StateCycle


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
    if (reports := await engine.service(Inquiries).ask(brokers)) is None:
        return [{"name": name, "connected": False, "healthy": False, "error": UNANSWERED} for name in names]
    return [each for each in reports if each["name"] in names]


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
