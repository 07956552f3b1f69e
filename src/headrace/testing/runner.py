"""Plays a scenario's steps in a sandbox, and compares what happens with what they expect."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine import ids, operator, trace
from headrace.engine.effects import Stage
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.flow.graph import Graph
from headrace.runtime import Agent
from headrace.store import listings
from headrace.store.chats import HandoverRow
from headrace.store.rows import UNFINISHED
from headrace.testing.clock import ManualClock
from headrace.testing.differences import Difference, compare, differences, show
from headrace.testing.graders import grade, holds
from headrace.testing.judge import Judge, Verdict
from headrace.testing.observer import Observer, Turn
from headrace.testing.sandbox import Subject, open_sandbox
from headrace.testing.scenario import Expectation, ScenarioStep, Setup
from headrace.testing.stubs import StubMiddleware

_MAX_PENDING = 10_000


@asynccontextmanager
async def open_runner(subject: Subject, setup: Setup, judge: Judge | None = None) -> AsyncIterator["Runner"]:
    async with open_sandbox(subject, setup.now) as (agent, clock):
        runner = Runner(agent, clock, setup, subject.models is not None, judge)
        if setup.timers:
            await agent.engine.serve()
        yield runner


def find_trigger(graph: Graph, name: str | None) -> AnyTrigger:
    """The trigger of that name, or else the project's only one. A chatTrigger beside that one does not count."""
    nodes = [graph.find(name, only_triggers=True)] if name else graph.nodes.values()
    found = [node for node in nodes if isinstance(node, Trigger) and (name or not node.sources)]
    preferred = [node for node in found if not node.is_chat] or found
    if len(preferred) != 1:
        raise HeadraceError("usage", f'Name a "trigger": {", ".join(node.id for node in found)}.')
    return preferred[0]


class Runner:
    def __init__(
        self, agent: Agent, clock: ManualClock, setup: Setup, is_live: bool, judge: Judge | None
    ) -> None:
        self.agent, self._clock, self._setup, self._is_live, self._judge = agent, clock, setup, is_live, judge
        self.observer = Observer()
        self.stubs = StubMiddleware(self.observer, setup.stubs, is_live=is_live)
        self.turns: list[Turn] = []
        self.verdicts: list[Verdict] = []
        self._checked = 0
        """How many turns came before the last `expect`."""
        agent.engine.middleware[Stage.STUB] = self.stubs.perform
        agent.engine.observers.append(self.observer.observe)

    async def run(self, steps: Sequence[ScenarioStep]) -> AsyncGenerator[Difference, None]:
        """Play a scenario. Its script must give every answer and result that is needed, and no other answer."""
        for index, step in enumerate(steps):
            try:
                turn = await self.play(step)
            except HeadraceError as error:
                yield Difference(("steps", index), error.message)
                return
            found = [each.under("expect") for each in await self.check(step.expect)]
            is_failure_expected = step.expect and step.expect.allows_failure
            problems = turn.unscripted or ([] if is_failure_expected else turn.failures)
            found += [Difference((), message) for message in problems]
            if step is steps[-1] and (unused := len(self.stubs.answers)):
                found.append(Difference((), f"the model was never asked for {unused} of its answers"))
            for each in (*found, *(_unchecked_answers(step, turn) if self._is_live else ())):
                yield each.under("steps", index)

    async def play(self, step: ScenarioStep, patience: float = 0) -> Turn:
        """Take one step. If a run then waits for a timer, move the clock by up to `patience` seconds."""
        quiet, started = self.agent.engine.quiet, time.perf_counter()
        self.stubs.add(step.model, step.stubs)
        self.turns.append(turn := self.observer.begin(step.action, step.send))
        await self._act(step)
        await self._clock.advance(step.advance, quiet)
        if patience and self.has_run("running"):
            await self._clock.advance(patience, quiet)
        self.observer.end()
        turn.seconds = time.perf_counter() - started
        return turn

    def has_run(self, *statuses: str) -> bool:
        return any(result.status in statuses for result in self.observer.results.values())

    async def check(self, expectation: Expectation | None) -> list[Difference]:
        """Compare a step's expectation with what has happened since the last one."""
        if expectation is None:
            return []
        turns, self._checked = self.turns[self._checked :], len(self.turns)
        return await self._compare(expectation, self.observer.actual(turns))

    async def check_all(self, expectation: Expectation) -> list[Difference]:
        """Compare an expectation with the whole conversation."""
        said = "\n\n".join(turn.said for turn in self.turns if turn.said)
        return await self._compare(expectation, self.observer.actual(self.turns) | {"said": said})

    async def _compare(self, expectation: Expectation, actual: dict[str, Any]) -> list[Difference]:
        found = [*differences(expectation, actual), *grade(expectation, actual)]
        for index, criterion in enumerate(expectation.judge):
            if self._judge:
                self.verdicts.append(verdict := await self._judge.verdict(criterion, self.turns))
                if not verdict["met"]:
                    message = f'the judge did not pass "{criterion}": {verdict["reason"]}'
                    found.append(Difference(("judge", index), message))
        failures = self.turns[-1].failures
        cause = f" ({failures[-1]})" if failures else ""
        return [Difference(location, message + cause) for location, message in found]

    async def _act(self, step: ScenarioStep) -> None:
        agent, engine = self.agent, self.agent.embedded_engine
        match step.action:
            case "send":
                name = find_trigger(engine.graph, step.trigger or self._setup.trigger).id
                admission = agent.admission(
                    name, step.send, step.session or self._setup.session, customer=step.customer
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
            case "staff":
                message_id = str(len(self.turns))
                await operator.write_to_customer(
                    engine, await self._open_handover(), message_id, step.staff, None
                )
            case "hand_back":
                note = None if step.hand_back is True else step.hand_back
                await operator.hand_back(engine, await self._open_handover(), None, note)

    async def _open_handover(self) -> int:
        for row in await self.agent.engine.store.find(HandoverRow):
            if row.status == "open":
                return row.id
        raise HeadraceError("usage", "No conversation is with staff.")

    def _oldest(self, *statuses: str) -> str:
        for result in self.observer.results.values():
            if result.status in statuses:
                return result.id
        raise HeadraceError("usage", f"No run is {' or '.join(sorted(statuses))}.")

    async def _pending_approval(self, arguments: object) -> str:
        pending = await listings.approvals(self.agent.database, _MAX_PENDING, before=None, status="pending")
        for row in reversed(pending):
            if arguments is True or not any(compare(arguments, trace.approval(row)["arguments"], ())):
                return ids.show(row.id)
        path = self.observer.actual(self.turns[self._checked :])["path"]
        raise HeadraceError(
            "usage", f"No such approval is pending. The path was: {', '.join(path) or 'empty'}."
        )


def _unchecked_answers(step: ScenarioStep, turn: Turn) -> Iterator[Difference]:
    """Where a real model's words differ from the script's, and the step expects nothing of them."""
    if not (step.expect and step.expect.checks_words):
        for index, answer in enumerate(step.model):
            if turn.said and not holds(turn.said, answer.text):
                message = f"the script has {show(answer.text)}, and the flow said {show(turn.said)}"
                yield Difference(("model", index), message)
