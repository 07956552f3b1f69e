"""Tracks each flow's latest run, for the canvas to highlight. Its cost does not depend on how many editors are open."""

from collections import Counter

from typing_extensions import TypedDict

from headrace.engine import ids
from headrace.engine.backend import Backend
from headrace.engine.log import Result
from headrace.engine.run import Run

LATEST_STEPS = 1000


class LatestRun(TypedDict):
    id: str
    commits: int
    """Changes whenever any run of the flow makes progress."""
    visited: list[str]
    running: list[str]
    failed: str | None
    """The node at which it failed."""


class Activity:
    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._latest: dict[str, Run] = {}
        self._commits: Counter[str] = Counter()
        engine.observers.append(self._on_commit)

    async def close(self) -> None:
        self._engine.observers.remove(self._on_commit)

    def latest_run(self, flow: str) -> LatestRun | None:
        """The run of this flow that was committed last."""
        if (run := self._latest.get(flow)) is None:
            return None
        visited = (entry[1].partition("/") for entry in run.with_log().entries[-LATEST_STEPS:])
        frames = () if run.is_detached else (run.root, *run.frames.values())
        running = (step.node for frame in frames for step in frame.running)
        return {
            "id": ids.show(run.id),
            "commits": self._commits[flow],
            "visited": sorted({name for owner, _, name in visited if owner == flow}),
            "running": sorted({node.name for node in running if node.flow.id == flow}),
            "failed": run.error["node"] if run.error else None,
        }

    def _on_commit(self, run: Run, result: Result) -> None:
        self._latest[result.flow] = run
        self._commits[result.flow] += 1
