import asyncio

from benchmarks.compared.webhook import COMMANDS, order
from benchmarks.harness.contenders import NODE_RED, LangGraph, NodeRed
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario

START, MEMORY = "Start to first reply (s)", "Idle memory (MiB)"
_IDLE_SECONDS = 1


@scenario(Ratio("Start-up, time", START, NODE_RED, 2), Ratio("Idle memory", MEMORY, NODE_RED, 2))
async def start_up(bench: Bench) -> None:
    """From launch to the first reply of the webhook flow, and the memory held a second later."""
    servers = []
    for kind in bench.entrants(NodeRed, LangGraph):
        servers.append(server := await bench.start(kind("orders")))  # The first start warms the caches.
        await server.stop()
        server.first_request = ("POST", "/webhook/orders", COMMANDS[0][0])
    for server in bench.rounds(servers, 5):
        seconds, cpu = await server.start(), server.cpu_seconds()
        await order(server, 0)
        await asyncio.sleep(_IDLE_SECONDS)
        bench.figures.record(server.name, {START: seconds, "CPU (s)": cpu, MEMORY: server.memory_mib()})
        await server.expect_stored(2)
        await server.stop()
