from benchmarks.harness.contenders import NODE_RED, LangGraph, NodeRed
from benchmarks.harness.load import CPU_US, Exchange, hammer
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario
from benchmarks.harness.servers import Server

CONNECTIONS = 64
COMMANDS: list[Exchange] = [
    ({"order": f"A-{n}", "amount": 7 * n}, {"order": f"A-{n}", "lane": "review" if 7 * n > 100 else "direct"})
    for n in range(30)
]


async def order(server: Server, number: int) -> None:
    await server.exchange("orders", *COMMANDS[number % len(COMMANDS)])


@scenario(Ratio("Webhook, CPU", CPU_US, NODE_RED, 2))
async def webhook(bench: Bench) -> None:
    """Take a webhook, set a field, branch and respond, over 64 connections."""
    servers = [await bench.start(kind("orders")) for kind in bench.entrants(NodeRed, LangGraph)]
    answered = dict.fromkeys(servers, 0)
    for server in servers:
        answered[server] += (await hammer(server, "orders", COMMANDS, bench.size(6, 2), CONNECTIONS)).count
    # Many short rounds keep close rivals under the same conditions. LangGraph answers in bursts, so its are long.
    slow = [server for server in servers if isinstance(server, LangGraph)]
    quick = [server for server in servers if server not in slow]
    for server in (*bench.rounds(quick, 21), *bench.rounds(slow, 2)):
        load = await hammer(server, "orders", COMMANDS, 5 if server in slow else 1, CONNECTIONS)
        bench.figures.record(server.name, load.in_microseconds())
        answered[server] += load.count
    for server in bench.rounds(servers, 5):  # Then no request shares a commit with another.
        load = await hammer(server, "orders", COMMANDS, 1, 1)
        bench.figures.record(server.name, {"CPU each, one at a time (µs)": load.cpu * 1e6})
        answered[server] += load.count
    for server in servers:
        await server.expect_stored(answered[server])
