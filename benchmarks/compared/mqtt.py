import asyncio
import time
from itertools import count

from benchmarks.harness.broker import Broker, packet
from benchmarks.harness.contenders import NODE_RED, Contender, NodeRed
from benchmarks.harness.processes import until
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario

TOPICS = 200
_MARKS = count()


class Plant:
    """Sends a contender bursts of readings. It echoes a mark sent after them, and reports what it holds."""

    def __init__(self, broker: Broker, server: Contender) -> None:
        self.broker, self.server = broker, server

    @classmethod
    async def start(cls, bench: Bench, kind: type[Contender]) -> "Plant":
        broker = await bench.start(Broker())
        server = await bench.start(kind("readings", BROKER_PORT=str(broker.port)))

        async def is_subscribed() -> bool:
            broker.send(packet("mark", "hello", 1))
            await asyncio.sleep(0.1)
            return bool(broker.latest("out/mark"))

        await until(is_subscribed, f"{server.name} to subscribe", 15)
        return cls(broker, server)

    async def burst(self, messages: int, topics: int, qos: int) -> dict[str, float]:
        broker, mark = self.broker, next(_MARKS)
        readings = [(f"plant/{n % topics}/temperature", {"value": n, "burst": mark}) for n in range(messages)]
        packets = b"".join(packet(*reading, qos, number) for number, reading in enumerate(readings))
        latest = dict(readings)

        async def has_caught_up() -> bool:
            return bool(broker.latest("out/mark") == mark)

        async def holds_the_latest() -> bool:
            await asyncio.sleep(0.1)
            return bool(broker.latest("out/state") == latest)

        cpu, began = self.server.cpu_seconds(), time.perf_counter()
        broker.send(packets + packet("mark", mark, qos, messages))
        await until(has_caught_up, f"{self.server.name} to take the burst")
        seconds = time.perf_counter() - began
        await self.server.settle()
        cpu = self.server.cpu_seconds() - cpu
        await until(holds_the_latest, f"{self.server.name} to report the latest readings", 20)
        broker.expect_none_dropped()
        await self.server.expect_stored(1)
        return {
            f"QoS {qos}, CPU each (µs)": cpu / messages * 1e6,
            f"QoS {qos}, per second": messages / seconds,
        }


@scenario(
    Ratio("MQTT at QoS 0, CPU", "QoS 0, CPU each (µs)", NODE_RED, 2),
    Ratio("MQTT at QoS 1, CPU", "QoS 1, CPU each (µs)", NODE_RED, 1),
)
async def mqtt(bench: Bench) -> None:
    """Keep the latest reading of each of 200 MQTT topics."""
    messages = bench.size(60_000, 20_000)
    plants = [await Plant.start(bench, kind) for kind in bench.entrants(NodeRed)]
    for plant in plants:
        await plant.burst(messages, TOPICS, 1)
    for plant in bench.rounds(plants, 3):
        for qos in (0, 1):
            bench.figures.record(plant.server.name, await plant.burst(messages, TOPICS, qos))
