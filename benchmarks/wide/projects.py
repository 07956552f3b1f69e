"""Large projects, and the command line."""

import json
from functools import partial
from itertools import pairwise
from typing import Any

from benchmarks.compared.webhook import COMMANDS
from benchmarks.harness.contenders import Headrace
from benchmarks.harness.errors import expect
from benchmarks.harness.load import timed, typical_ms
from benchmarks.harness.scenario import Bench, scenario

_NODES_IN_A_SMALL_FLOW = 20


def _flow(name: str, length: int) -> dict[str, Any]:
    """Every node has a template of its own, and every fifth edge a condition."""
    steps = [
        {"type": "set", "name": f"step{n}", "values": {"label": f"{name} {n}: {{{{{name}.body.order}}}}"}}
        for n in range(length - 2)
    ]
    reply = {"type": "webhookResponse", "name": "reply", "body": {"label": "{{input.label}}"}}
    nodes: list[dict[str, Any]] = [{"type": "webhookTrigger", "name": name}, *steps, reply]
    edges = [{"source": a["name"], "target": b["name"]} for a, b in pairwise(nodes)]
    for number, edge in enumerate(edges[::5]):
        edge["condition"] = f"{name}.body.amount > -{number + 1}"
    return {"nodes": nodes, "edges": edges}


@scenario()
async def large_project(bench: Bench) -> None:
    """A project of 2,000 nodes, in flows of 20 and in a single flow."""
    for nodes in bench.sizes(2000, 400):
        for shape, length in (("in flows of 20", _NODES_IN_A_SMALL_FLOW), ("in one", nodes)):
            server = Headrace()
            for number in range(nodes // length):
                server.write(f"flows/flow{number}.yaml", _flow(f"flow{number}", length))
            async with server:
                bench.figures.record(f"{nodes:,} {shape}", await _work_on(server, length))


async def _work_on(server: Headrace, length: int) -> dict[str, float]:
    await server.stop()
    values = {"headrace check (s)": await timed(server.cli("check")), "Start (s)": await server.start()}
    values["Memory (MiB)"] = server.memory_mib()
    await server.deploy()  # The first call loads the API.
    server.edit("flow0", "reply", body={"edited": "{{input.label}}"})
    values["Deploy one edit (s)"] = await timed(server.deploy())
    run = partial(server.exchange, "flow0", COMMANDS[0][0], {"edited": f"flow0 {length - 3}: A-0"})
    values["Run one flow (ms)"] = await typical_ms(run)
    await server.expect_stored(1)
    return values


@scenario()
async def command_line(bench: Bench) -> None:
    """Whole commands, in a project with the webhook flow."""
    server = await bench.start(Headrace("orders"))
    commands = {
        ("--help",): "Usage",
        ("check",): "0 errors",
        ("run", "orders", "--input", json.dumps(COMMANDS[0][0])): "completed",
        ("runs", "list"): "completed",
        ("deploy",): "",
    }

    async def run(arguments: tuple[str, ...]) -> None:
        output = await server.cli(*arguments)
        expect(commands[arguments] in output, True, f"{commands[arguments]!r} in {output!r:.200}")

    async def time_each(column: str) -> None:
        for arguments in commands:
            took = await typical_ms(partial(run, arguments), bench.size(5, 1))
            bench.figures.record(column, {f"headrace {arguments[0]} (ms)": took})

    await time_each("With a server")
    await server.stop()
    await time_each("Without")
