"""Runs a scenario on the real engine, with a temporary database and a manual clock."""

import asyncio
import tempfile
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC
from pathlib import Path
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.values import from_json
from headrace.config.problems import errors_in
from headrace.engine import ids, trace
from headrace.engine.effects import Stage
from headrace.engine.log import Entry, Result
from headrace.engine.run import Run
from headrace.engine.trigger import Trigger
from headrace.flow.graph import Sources
from headrace.project.folder import Project
from headrace.runtime import Agent
from headrace.store import listings
from headrace.store.rows import UNFINISHED
from headrace.testing.clock import ManualClock
from headrace.testing.differences import Difference, compare, differences
from headrace.testing.scenario import ScenarioSettings, ScenarioStep
from headrace.testing.stubs import StubMiddleware
from headrace.tools.toolbox import Toolbox

_MAX_PENDING = 10_000


@asynccontextmanager
async def open_runner(
    root: Path,
    scenario: ScenarioSettings,
    *,
    is_live: bool = False,
    sources: Sources | None = None,
    toolbox: Toolbox | None = None,
) -> AsyncIterator["ScenarioRunner"]:
    """Open a runner for a scenario. By default it uses the project's files as they are on disk."""
    start = scenario.now and scenario.now.replace(tzinfo=scenario.now.tzinfo or UTC)
    clock = ManualClock(start.timestamp() if start else time.time())
    with tempfile.TemporaryDirectory() as data:
        async with Agent.prepare(Project(root), data=Path(data), clock=clock) as agent:
            engine, project = agent.engine, agent.project
            engine.is_offline, engine.calls_handlers = True, False
            toolbox = toolbox or project.toolbox()
            sources, unreadable = project.read() if sources is None else (sources, [])
            graph = await asyncio.to_thread(project.compile, sources, toolbox)
            if errors := errors_in([*unreadable, *toolbox.problems, *graph.problems]):
                raise HeadraceError("bad_project", project.secrets.scrub("\n".join(map(str, errors))))
            engine.go_live(graph, toolbox)
            if scenario.timers:
                await engine.serve()
            yield ScenarioRunner(agent, clock, scenario, is_live)


def parse_reply_body(outcome: dict[str, Any]) -> None:
    """Parse a reply's body if it is JSON, so that a scenario can compare it as a structure."""
    if reply := outcome.get("reply"):
        with suppress(ValueError):
            reply["body"] = from_json(reply["body"])


class ScenarioRunner:
    def __init__(self, agent: Agent, clock: ManualClock, scenario: ScenarioSettings, is_live: bool) -> None:
        self._agent, self._clock, self._scenario, self._is_live = agent, clock, scenario, is_live
        self._stubs = StubMiddleware(scenario.stubs, is_live=is_live)
        self._seen: dict[int, int] = {}
        """How many entries of each run have been looked at."""
        self._path: list[str] = []
        self._outputs: dict[str, Any] = {}
        self._latest: Result | None = None
        self._results: dict[int, Result] = {}
        self._failures: list[str] = []
        """The error messages of the runs that failed in this step."""
        agent.engine.middleware[Stage.STUB] = self._stubs.perform
        agent.engine.observers.append(self._observe)

    async def run(self) -> AsyncGenerator[Difference, None]:
        for index, step in enumerate(self._scenario.steps):
            self._stubs.add(step.model, step.stubs)
            try:
                await self._act(step)
                await self._clock.advance(step.advance, self._agent.engine.quiet)
            except HeadraceError as error:
                yield Difference(("steps", index), error.message)
                return
            for location, message in self._check(step, is_last=step is self._scenario.steps[-1]):
                yield Difference(("steps", index, *location), message)

    async def _act(self, step: ScenarioStep) -> None:
        agent, engine = self._agent, self._agent.embedded_engine
        match step.action:
            case "send":
                name = step.trigger or self._scenario.trigger or self._only_trigger()
                admission = agent.admission(
                    name, step.send, step.session or self._scenario.session, customer=step.customer
                )
                if step.request:
                    admission |= {"input": admission["input"] | step.request, "customer": step.customer}
                if admission["trigger"].is_unattended or (
                    not step.session and admission["trigger"].session_id(admission["input"])
                ):
                    admission["session_id"] = None
                engine.start(**admission)
            case "mqtt":
                from headrace.integrations.mqtt import deliver

                for reading in step.mqtt:
                    deliver(engine, reading.topic, reading.payload, retain=reading.retain)
            case "approve" | "reject":
                wanted = step.approve if step.action == "approve" else step.reject
                await agent.decide(
                    await self._pending_approval(wanted), step.action == "approve", by="scenario"
                )
            case "resolve" if step.resolve:
                await agent.resolve(self._oldest("uncertain"), step.resolve.happened, step.resolve.result)
            case "cancel":
                await agent.cancel(self._oldest(*UNFINISHED))

    def _check(self, step: ScenarioStep, *, is_last: bool) -> list[Difference]:
        script, latest = self._stubs, self._latest
        found = []
        if step.expect:
            outcome: dict[str, Any] = (
                dict(trace.outcome(latest)) if latest else dict.fromkeys(("status", "response", "error"))
            )
            parse_reply_body(outcome)
            actual = {
                **outcome,
                "path": self._path,
                "outputs": self._outputs,
                "calls": script.calls,
                "modelCalls": script.model_calls,
            }
            cause = f" ({self._failures[-1]})" if self._failures else ""
            for location, message in differences(step.expect, actual, is_live=self._is_live):
                found.append(Difference(("expect", *location), message + cause))
            self._path, script.calls, script.model_calls = [], [], 0
        expects_failure = step.expect and (step.expect.status in ("failed", "uncertain") or step.expect.error)
        found += [
            Difference((), each) for each in script.missing or ([] if expects_failure else self._failures)
        ]
        script.missing, self._failures = [], []
        if is_last and script.answers:
            found.append(
                Difference((), f"the model was never asked for {len(script.answers)} of its answers")
            )
        return found

    def _observe(self, run: Run, result: Result) -> None:
        run = run.with_log()
        for position in range(self._seen.get(run.id, 1), len(run.entries)):
            entry = Entry(*run.entries[position])
            name = entry.node.partition("/")[2]
            self._path += [name] * (entry.kind == "step")
            if entry.kind == "step" and entry.port:
                self._outputs[name] = run.values[position]
        self._seen[run.id] = len(run.entries)
        if result.has_ended and result.status in ("failed", "uncertain") and result.error:
            self._failures.append(f"{result.error['node']} failed: {result.error['message']}")
        self._latest = self._results[run.id] = result

    def _only_trigger(self) -> str:
        nodes = self._agent.engine.graph.nodes.values()
        found = [node.id for node in nodes if isinstance(node, Trigger) and not node.sources]
        if len(found) != 1:
            raise HeadraceError("usage", f'Name a "trigger": {", ".join(found)}.')
        return found[0]

    def _oldest(self, *statuses: str) -> str:
        for result in self._results.values():
            if result.status in statuses:
                return result.id
        raise HeadraceError("usage", f"No run is {' or '.join(sorted(statuses))}.")

    async def _pending_approval(self, arguments: object) -> str:
        pending = await listings.approvals(self._agent.database, _MAX_PENDING, before=None, status="pending")
        for row in reversed(pending):
            if arguments is True or not any(compare(arguments, trace.approval(row)["arguments"], ())):
                return ids.show(row.id)
        raise HeadraceError(
            "usage", f"No such approval is pending. The path was: {', '.join(self._path) or 'empty'}."
        )
