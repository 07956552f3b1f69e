"""Runs an evaluation: every case, on every variant, as often as it is to be repeated."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from itertools import product
from pathlib import Path

from pydantic import Field
from typing_extensions import TypedDict

from headrace.common.errors import HeadraceError
from headrace.config.problems import errors_in
from headrace.config.settings import Settings
from headrace.evaluation.conversations import stored_cases
from headrace.evaluation.customer import open_customer
from headrace.evaluation.files import Case, Evaluation
from headrace.evaluation.report import CaseReport, EvaluationReport, TrialReport, total, variant_report
from headrace.evaluation.settings import Concurrency, EvaluationSettings, Repeat
from headrace.evaluation.trial import run_trial
from headrace.evaluation.variants import OpenAgent, Variant, load_variants, warmed_up
from headrace.project.folder import Project
from headrace.testing.graders import holds
from headrace.testing.judge import open_judge
from headrace.testing.runner import find_trigger
from headrace.testing.sandbox import Subject, open_models
from headrace.testing.scenario import Words


class EvaluationOptions(Settings):
    models: list[Words] = Field(default_factory=list)
    """Each takes the place of all the models that the flows name. By default the flows keep their own."""
    versions: list[Words] = Field(default_factory=list)
    """`files`, which is the default, `drafts`, `deployed`, or a version's id."""
    repeat: Repeat | None = None
    concurrency: Concurrency | None = None
    judge: Words | None = None
    case: str | None = None
    """Only the cases whose names hold this text."""


class Progress(TypedDict):
    """Counts of trials."""

    done: int
    failed: int
    total: int


async def evaluate(
    root: Path,
    evaluation: Evaluation,
    options: EvaluationOptions,
    open_agent: OpenAgent,
    on_progress: Callable[[Progress], object],
) -> EvaluationReport:
    """Raises HeadraceError, before any model is called, if the evaluation or the flows have an error."""
    if evaluation.settings is None:
        raise HeadraceError("bad_project", "\n".join(map(str, evaluation.problems)))
    settings = evaluation.settings.model_copy(
        update=options.model_dump(include={"repeat", "concurrency", "judge"}, exclude_none=True)
    )
    project = await asyncio.to_thread(Project, root)
    toolbox = project.toolbox()  # A new import, which shares no variable with a server's tools.
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        base = Subject(root, toolbox=toolbox, models=await enter(open_models(project)))
        variants = await load_variants(base, options.models, options.versions, open_agent)
        problems = evaluation.check([variant.graph for variant in variants], toolbox.tools)
        if errors := errors_in(problems):
            raise HeadraceError("bad_project", "\n".join(map(str, errors)))
        cases = await _cases(evaluation, settings, variants[0], options.case, open_agent)
        progress = Progress(done=0, failed=0, total=len(cases) * len(variants) * settings.repeat)
        on_progress(progress.copy())
        is_simulated = any(case.settings.simulate for case in cases)
        judge = await enter(open_judge(base, settings.judge)) if _is_judged(settings, cases) else None
        customer = await enter(open_customer(base, settings.simulator)) if is_simulated else None
        subjects = await enter(warmed_up(variants))
        reports = [[_empty_report(case) for case in cases] for _ in variants]
        # The variants take turns, so that a provider's slow minute falls on all of them.
        pending = product(enumerate(cases), range(settings.repeat), zip(subjects, reports, strict=True))

        async def work() -> None:
            for (index, case), _, (subject, results) in pending:
                trial = await run_trial(subject, settings, case, judge, customer)
                _count(trial, results[index], progress)
                on_progress(progress.copy())

        try:
            async with asyncio.TaskGroup() as workers:
                for _ in range(settings.concurrency):
                    workers.create_task(work())
        except* (HeadraceError, OSError) as failed:
            raise failed.exceptions[0] from None
    compared = [
        variant_report(each.name, each.subject.model, each.version, results, settings.threshold)
        for each, results in zip(variants, reports, strict=True)
    ]
    return {
        "id": evaluation.id,
        "name": evaluation.name,
        "file": evaluation.file,
        "threshold": settings.threshold,
        "repeat": settings.repeat,
        "passed": all(each["passed"] for each in compared),
        "warnings": list(map(str, problems)),
        "variants": compared,
        "overhead": total(each.model.observer.spending for each in (judge, customer) if each),
    }


async def _cases(
    evaluation: Evaluation,
    settings: EvaluationSettings,
    variant: Variant,
    wanted: str | None,
    open_agent: OpenAgent,
) -> list[Case]:
    cases, trigger = [*evaluation.cases], find_trigger(variant.graph, settings.trigger)
    for place, stored in evaluation.stored:
        found = await stored_cases(await open_agent(), trigger, place, stored)
        if not found:
            problem = place.problem((), f'no stored conversation of "{trigger.id}" fits.')
            raise HeadraceError("not_found", str(problem))
        cases += found
    if not (cases := [case for case in cases if holds(case.name, wanted or "")]):
        raise HeadraceError("not_found", f'No case of {evaluation.file} has "{wanted}" in its name.')
    return cases


def _is_judged(settings: EvaluationSettings, cases: list[Case]) -> bool:
    expectations = [settings.expect, *(each for case in cases for _, each in case.settings.expectations())]
    return any(each and each.judge for each in expectations)


def _empty_report(case: Case) -> CaseReport:
    return {
        "name": case.name,
        "location": f"{case.place.document.file}:{case.place.line()}",
        "passes": 0,
        "trials": [],
    }


def _count(trial: TrialReport, case: CaseReport, progress: Progress) -> None:
    case["trials"].append(trial)
    case["passes"] += trial["passed"]
    progress["done"] += 1
    progress["failed"] += not trial["passed"]
