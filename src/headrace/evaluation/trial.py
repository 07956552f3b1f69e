"""One trial: a case, played once in a sandbox of its own, and graded."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from headrace.authoring.inputs import fields_read
from headrace.common.errors import HeadraceError
from headrace.common.values import map_leaves
from headrace.evaluation.customer import SimulatedCustomer
from headrace.evaluation.files import Case
from headrace.evaluation.report import TrialReport, TurnReport
from headrace.evaluation.settings import EvaluationSettings, Simulation
from headrace.security.sealed_tokens import conceal
from headrace.testing.judge import Judge
from headrace.testing.observer import Turn
from headrace.testing.runner import Runner, find_trigger, open_runner
from headrace.testing.sandbox import Subject
from headrace.testing.scenario import ScenarioStep, Stub

_PATIENCE = 60
"""How many seconds a customer would wait for an answer. A shorter delay in a flow is skipped."""
_PLACEHOLDER = Stub(result={"stubbed": True})


async def run_trial(
    subject: Subject,
    settings: EvaluationSettings,
    case: Case,
    judge: Judge | None,
    customer: SimulatedCustomer | None,
) -> TrialReport:
    # A stored conversation is about a real customer, so a real call could reach them.
    shared = {
        name: stub for name, stub in settings.stubs.items() if not (case.recorded_at and stub == "real")
    }
    setup = settings.model_copy(
        update={"stubs": shared | case.settings.stubs, "now": case.recorded_at or settings.now}
    )
    async with open_runner(subject, setup, judge) as runner:
        runner.stubs.fallback = _PLACEHOLDER
        trial = _Trial(runner, settings, case, customer)
        try:
            async with asyncio.timeout(settings.timeout):
                await trial.play()
        except TimeoutError:
            trial.failures.append(f"it took longer than the timeout of {settings.timeout:g} s.")
        except HeadraceError as error:
            trial.failures.append(error.message)
        return trial.report()


@dataclass
class _Trial:
    runner: Runner
    settings: EvaluationSettings
    case: Case
    customer: SimulatedCustomer | None
    failures: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    async def play(self) -> None:
        case = self.case.settings
        for step in [ScenarioStep(send=case.send)] if "send" in case.inputs else case.steps:
            await self._take(step)
        if case.simulate:
            await self._simulate(case.simulate)
        for expectation in filter(None, (case.expect, self.settings.expect)):
            self.failures += [each.message for each in await self.runner.check_all(expectation)]

    def report(self) -> TrialReport:
        turns, secrets = self.runner.turns, self.runner.agent.engine.secrets
        report: TrialReport = {
            "passed": not self.failures,
            "failures": self.failures,
            "remarks": [
                *dict.fromkeys([*(each for turn in turns for each in turn.unscripted), *self.remarks])
            ],
            "verdicts": self.runner.verdicts,
            "turns": list(map(_turn_report, turns)),
            **self.runner.observer.spending,
        }
        shown: TrialReport = conceal(secrets.scrub(map_leaves(report, _without_bytes)))
        return shown

    async def _take(self, step: ScenarioStep) -> None:
        """Play a step, and grade it. A run that fails ends the trial, unless that is expected."""
        runner, case, first = self.runner, self.case.settings, len(self.runner.turns)
        if step.action == "send":
            step = self._addressed(step)
        try:
            await runner.play(step, _PATIENCE)
        except HeadraceError as error:
            if not self.case.recorded_at or step.action == "send":
                raise
            runner.turns.pop()
            self.remarks.append(f'The recorded "{step.action}" was skipped. {error.message}')
        if (decision := case.approvals or self.settings.approvals) and not self.case.recorded_at:
            while runner.has_run("approval"):
                await runner.play(ScenarioStep.model_validate({decision: True}), _PATIENCE)
        is_failure_expected = any(
            each and each.allows_failure for each in (step.expect, case.expect, self.settings.expect)
        )
        for turn in runner.turns[first:]:
            if turn.failures and not is_failure_expected:
                raise HeadraceError("failed", turn.failures[0])
        self.failures += [f"turn {first + 1}: {each.message}" for each in await runner.check(step.expect)]

    async def _simulate(self, simulation: Simulation) -> None:
        assert self.customer
        for _ in range(simulation.max_turns):
            if self.runner.has_run("uncertain", "handover"):
                return
            message = await self.customer.next_message(simulation.instructions, self.runner.turns)
            if message is None:
                return
            body = simulation.fields | {"message": message} if simulation.fields else message
            await self._take(ScenarioStep(send=body))
            if self.runner.has_run("queued"):
                self.remarks.append(
                    "The conversation ended early, because the flow waits for staff or a timer."
                )
                return
        self.remarks.append(
            f"The simulated customer was stopped at maxTurns, which is {simulation.max_turns}."
        )

    def _addressed(self, step: ScenarioStep) -> ScenarioStep:
        """Fill in what a chat would: the `message` field, and the ids that keep the turns in one conversation."""
        if self.case.recorded_at:
            return step
        trigger = find_trigger(self.runner.agent.engine.graph, step.trigger or self.settings.trigger)
        ordinary, identifying = fields_read(trigger)
        ids = {name: step.session or self.settings.session for name, *inner in identifying if not inner}
        body = step.send
        if isinstance(body, str) and (ids or not trigger.is_manual or ("message",) in ordinary):
            body = {"message": body}
        body = ids | body if isinstance(body, dict) else body
        return step.model_copy(
            update={"send": body, "customer": step.customer or self.case.settings.customer}
        )


def _turn_report(turn: Turn) -> TurnReport:
    return {
        "action": turn.action,
        "input": turn.input,
        "response": turn.said,
        "path": turn.path,
        "calls": turn.calls,
        "citations": turn.citations,
        "seconds": round(turn.seconds, 6),
    }


def _without_bytes(leaf: Any) -> Any:
    return f"[{len(leaf)} bytes]" if isinstance(leaf, bytes) else leaf
