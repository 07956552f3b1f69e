"""How the brokers and the state cycles are doing. In a cluster, the process that holds them answers."""

from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from headrace.engine import operator
from headrace.engine.core import Engine

if TYPE_CHECKING:
    from headrace.mqtt.cycle import Cycle


@runtime_checkable
class HasCycle(Protocol):
    def cycle(self, engine: Engine) -> "Cycle": ...


async def brokers(engine: Engine) -> list[dict[str, Any]]:
    return await _describe_brokers(engine) if engine.settings.brokers else []


async def states(engine: Engine) -> list[dict[str, Any]]:
    return await _describe_states(engine) if _with_cycles(engine) else []


@operator.order
async def _describe_brokers(engine: Engine) -> list[dict[str, Any]]:
    from headrace.mqtt.broker import Brokers  # A project without a broker never loads the client.

    return [broker.status() for broker in engine.service(Brokers).by_name.values()]


@operator.order
async def _describe_states(engine: Engine) -> list[dict[str, Any]]:
    return [node.cycle(engine).status() for node in _with_cycles(engine)]


def _with_cycles(engine: Engine) -> list[HasCycle]:
    return [node for node in engine.graph.nodes.values() if isinstance(node, HasCycle)]
