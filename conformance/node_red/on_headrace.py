"""Imports a trial's flows, and plays them on Headrace."""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

from conformance.node_red.trial import SELF, START, Trial
from headrace import Agent
from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves
from headrace.engine.effects import EffectCall, Handler, Stage
from headrace.engine.log import Entry
from headrace.engine.run import Run
from headrace.importers import import_text, writing
from headrace.project.folder import Project
from headrace.server.http.protocol import Connection, Connections
from headrace.server.http.serving import listen
from headrace.testing.clock import ManualClock

Shown = list[tuple[str, float, Any]]
"""A debug node's id, the seconds since the start, and its value."""


async def play(trial: Trial) -> Shown:
    with tempfile.TemporaryDirectory() as folder, listen("127.0.0.1", 0) as listener:
        address, clock = f"127.0.0.1:{listener.getsockname()[1]}", ManualClock(START)
        Path(folder, "headrace.yaml").write_text(f'network: {{allow: ["{address}"]}}\n')
        bundle = import_text("trial.json", trial.text.replace(SELF, address), Project(folder))
        writing.write(bundle, overwrite=False)
        origins = {
            f"{draft.id}/{name}": origin.partition("/")[2]
            for draft in bundle.drafts
            for name, origin in draft.origins.items()
        }
        shown: Shown = []
        seen: dict[int, int] = {}

        def observe(run: Run, _: object) -> None:
            for entry in map(Entry._make, run.with_log().entries[seen.get(run.id, 0) :]):
                if run.graph.nodes[entry.node].type_name == "debug" and origins[entry.node] in trial.watched:
                    value = entry.note["value"] if entry.note else run.values[entry.source]
                    shown.append((origins[entry.node], entry.ended - START, _plain(value)))
            seen[run.id] = len(run.entries)

        async def call_only_itself(call_next: Handler, call: EffectCall) -> Any:
            effect = call.effect
            if effect.kind != "request" or not effect.arguments["url"].startswith(f"http://{address}/"):
                raise HeadraceError("connection_failed", "not this server")
            return await call_next(call)

        async with Agent.prepare(folder, clock=clock) as agent:
            engine, agent.drain_seconds = agent.embedded_engine, 0
            engine.middleware[Stage.STUB] = call_only_itself
            engine.observers.append(observe)
            await agent.start()
            connections = Connections(agent.asgi.handle)
            async with await asyncio.get_running_loop().create_server(
                lambda: Connection(connections), sock=listener
            ):
                triggers = {
                    origins.get(id): id
                    for id, node in reversed(engine.graph.nodes.items())
                    if node.is_trigger
                }
                for id, seconds in trial.script:
                    if id:
                        engine.start(**agent.admission(triggers[id], None, None))
                    await clock.advance(seconds, engine.quiet)
                await connections.close(0)
    return shown


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        value = {key: each for key, each in value.items() if key not in ("req", "res")}
    return map_leaves(value, lambda leaf: {"bytes": leaf.hex()} if isinstance(leaf, bytes) else leaf)
