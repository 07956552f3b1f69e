"""A frame holds pending work and the outputs that it sees. A run has one, and one more for each branch call."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from headrace.common.errors import HeadraceError
from headrace.engine.log import Entry
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.script.scope import MISSING

if TYPE_CHECKING:
    from headrace.engine.run import Run


class Frame(Struct, eq=False):
    run: "Run"
    key: str
    parent: "Frame | None" = None
    caller: Step | None = None
    """The step that runs this frame as a branch."""
    item: str = ""
    """The key of the batch item that this frame is, or is inside of."""
    ended: asyncio.Future[None] | None = None
    error: HeadraceError | None = None
    """Once this is set, nothing new starts, and pending steps are kept for a retry."""
    is_preparing: bool = False
    """A thread is evaluating the slow scripts of the frame's next step."""
    steps_taken: int = 0
    last: int = 0
    """The position of its latest output in the log."""
    ready: list[Step] = []
    running: dict[Step, None] = {}
    gathering: dict[AnyNode, list[int]] = {}
    visits: dict[str, int] = {}
    outputs: dict[str, Any] = {}

    def add(self, node: AnyNode, source: int, port: str | None = None, carried: Any = None) -> None:
        """Have `node` run on the log's entry at `source`. With a port, choose among that port's edges instead."""
        if port is None and node.gathers:
            self.gathering.setdefault(node, []).append(source)
            return
        run, visits, id = self.run, self.visits, node.id
        visit = visits[id] = visits[id] + 1 if id in visits else 1
        self.ready.append(Step(run, self, node, source, run.values[source], visit, port, carried))

    def output(self, name: str) -> Any:
        """A node's latest output, here or in a frame that this one was called from."""
        if name in self.outputs:
            return self.outputs[name]
        return self.parent.output(name) if self.parent else MISSING

    def lineage(self) -> Iterator["Frame"]:
        frame: Frame | None = self
        while frame:
            yield frame
            frame = frame.parent

    def snapshot(self) -> list[Any]:
        steps = (*self.running, *self.ready)
        pending = [(s.node.id, s.source, s.visit, s.port, s.carried, s.is_under_way) for s in steps]
        gathering = {node.id: sources for node, sources in self.gathering.items()}
        return [pending, gathering, self.visits, self.steps_taken, self.last]

    @classmethod
    def restore(cls, run: "Run", snapshots: dict[str, list[Any]]) -> dict[str, "Frame"]:
        """Frames by their keys, with their outputs read from the run's log in one pass."""
        frames = {key: cls._pending(run, key, snapshot) for key, snapshot in snapshots.items()}
        for entry, value in zip(map(Entry._make, run.entries), run.values, strict=True):
            if entry.frame in frames and entry.port and entry.kind != "route":
                frames[entry.frame].outputs[run.graph.nodes[entry.node].name] = value
        return frames

    @classmethod
    def _pending(cls, run: "Run", key: str, snapshot: list[Any]) -> "Frame":
        frame, nodes = cls(run, key), run.graph.nodes
        pending, gathering, visits, frame.steps_taken, frame.last = snapshot
        frame.visits = dict(visits)
        frame.ready = [
            Step(run, frame, nodes[node], source, run.values[source], *rest)
            for node, source, *rest in pending
        ]
        frame.gathering = {nodes[node]: list(sources) for node, sources in gathering.items()}
        return frame
