from itertools import pairwise
from typing import Any

from benchmarks.harness.contenders import LANGGRAPH, NODE_RED, Contender, Headrace, LangGraph, NodeRed
from benchmarks.harness.load import Load, hammer
from benchmarks.harness.results import Ratio
from benchmarks.harness.scenario import Bench, scenario

STEPS = 100
CONNECTIONS = 8
MEASURES = {
    "field": "Set a field, CPU (µs)",
    "script": "Add one in a script, CPU (µs)",
    "effect": "A durable effect, CPU (µs)",
}


def headrace_flow(kind: str, length: int) -> dict[str, Any]:
    def step(number: int) -> dict[str, Any]:
        if kind == "effect":
            return {"type": "tool", "toolName": "add_one", "parameters": {"count": "{{input.count}}"}}
        return {"type": "set", "values": {"count": number if kind == "field" else "{{input.count + 1}}"}}

    nodes = [
        {"type": "webhookTrigger", "name": kind},
        *(step(number) | {"name": f"step{number}"} for number in range(1, length + 1)),
        {"type": "webhookResponse", "name": "reply", "body": {"count": "{{input.count}}"}},
    ]
    return {"nodes": nodes, "edges": [{"source": a["name"], "target": b["name"]} for a, b in pairwise(nodes)]}


def node_red_nodes(kind: str, length: int) -> list[dict[str, Any]]:
    def step(number: int) -> dict[str, Any]:
        if kind == "script":
            return {"type": "function", "func": "msg.payload.count += 1; return msg;", "outputs": 1}
        rule = {"t": "set", "p": "payload.count", "pt": "msg", "to": str(number), "tot": "num"}
        return {"type": "change", "rules": [rule]}

    nodes = [
        {"type": "http in", "method": "post", "url": f"/webhook/{kind}"},
        *map(step, range(1, length + 1)),
    ]
    ids = [*(f"{kind}{number}" for number in range(length + 1)), "respond"]
    return [node | {"id": id, "wires": [[to]]} for node, (id, to) in zip(nodes, pairwise(ids), strict=True)]


def entrants(bench: Bench) -> dict[Contender, list[str]]:
    """Each contender, with the kinds of step that it has."""
    headrace = Headrace("counting")
    for kind in ("empty", *MEASURES):
        headrace.write(f"flows/{kind}.yaml", headrace_flow(kind, length_of(kind)))
    if not bench.options.with_peers:
        return {headrace: list(MEASURES)}
    node_red = NodeRed()
    for kind in ("empty", "field", "script"):
        node_red.nodes += node_red_nodes(kind, length_of(kind))
    return {headrace: list(MEASURES), node_red: ["field", "script"], LangGraph("chain"): ["field", "effect"]}


def length_of(kind: str) -> int:
    return 0 if kind == "empty" else STEPS


@scenario(
    Ratio("Step that sets a field, CPU", MEASURES["field"], NODE_RED, 0.5),
    Ratio("Step that runs a script, CPU", MEASURES["script"], NODE_RED, 0.5),
    Ratio("Durable effect, CPU", MEASURES["effect"], LANGGRAPH, 3),
)
async def chain(bench: Bench) -> None:
    """One step in a chain of 100, less the cost of the webhook around it."""
    kinds = {await bench.start(server): kinds for server, kinds in entrants(bench).items()}
    answered = dict.fromkeys(kinds, 0)

    async def load(server: Contender, kind: str) -> Load:
        seconds = 5 if kind == "effect" else 2  # A slow disk must still finish some chains.
        done = await hammer(server, kind, [({"count": 0}, {"count": length_of(kind)})], seconds, CONNECTIONS)
        answered[server] += done.count
        return done

    for server in kinds:
        for kind in ("empty", *kinds[server]):
            if kind != "effect":
                await load(server, kind)
    for server in bench.rounds(list(kinds), 3):
        webhook = await load(server, "empty")
        for kind in kinds[server]:
            done = await load(server, kind)
            label = MEASURES[kind].partition(",")[0]
            values = {
                MEASURES[kind]: (done.cpu - webhook.cpu) / STEPS * 1e6,
                f"{label}, steps per second": done.per_second * STEPS,
                f"{label}, p99 of a chain (ms)": done.p99 * 1e3,
            }
            bench.figures.record(server.name, values)
        await server.expect_stored(answered[server])
