"""The result of an evaluation. These are also the API's reply models, so their docstrings are public."""

from collections.abc import Iterable
from typing import Any

from typing_extensions import TypedDict

from headrace.engine.trace import spending
from headrace.engine.trace_types import Spending
from headrace.testing.judge import Verdict


class TurnReport(TypedDict):
    action: str
    """`send`, or another step of a scenario, such as `approve`."""
    input: Any
    response: str
    path: list[str]
    calls: list[dict[str, Any]]
    citations: list[dict[str, Any]]
    seconds: float


class TrialReport(Spending):
    passed: bool
    failures: list[str]
    remarks: list[str]
    """What does not fail the trial but may explain it, such as a call that had no stub."""
    verdicts: list[Verdict]
    """What the judge found, with its reasons."""
    turns: list[TurnReport]


class CaseReport(TypedDict):
    name: str
    location: str
    """Its file and line."""
    passes: int
    trials: list[TrialReport]


class VariantReport(Spending):
    """One model on one version of the flows."""

    name: str
    model: str | None
    """Null if the flows kept their own models."""
    version: str
    passed: bool
    """Whether `passRate` reaches the threshold."""
    passRate: float
    """The share of trials that passed."""
    alwaysPassRate: float
    """The share of cases that passed in every trial."""
    median: float | None
    """Seconds from a message to the flow's answer."""
    p95: float | None
    cases: list[CaseReport]


class EvaluationReport(TypedDict):
    id: str
    name: str
    file: str
    threshold: float
    repeat: int
    passed: bool
    """Whether every variant reaches the threshold."""
    warnings: list[str]
    variants: list[VariantReport]
    overhead: Spending
    """What the judge and the simulated customer used. No variant's figures include it."""


def total(parts: Iterable[Spending]) -> Spending:
    tokens, cost, unpriced = 0, 0.0, 0
    for part in parts:
        tokens, cost, unpriced = (
            tokens + part["tokens"],
            cost + (part["cost"] or 0),
            unpriced + part["unpricedCalls"],
        )
    return spending(tokens, cost, unpriced)


def variant_report(
    name: str, model: str | None, version: str, cases: list[CaseReport], threshold: float
) -> VariantReport:
    trials = [trial for case in cases for trial in case["trials"]]
    times = sorted(turn["seconds"] for trial in trials for turn in trial["turns"] if turn["action"] == "send")
    pass_rate = sum(case["passes"] for case in cases) / len(trials)
    return {
        "name": name,
        "model": model,
        "version": version,
        "passed": pass_rate >= threshold,
        "passRate": pass_rate,
        "alwaysPassRate": sum(case["passes"] == len(case["trials"]) for case in cases) / len(cases),
        "median": times[len(times) // 2] if times else None,
        "p95": times[int(len(times) * 0.95)] if times else None,
        **total(trials),
        "cases": cases,
    }
