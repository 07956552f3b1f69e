"""An evaluation's report, as text and as JUnit cases."""

from collections import Counter
from collections.abc import Iterator, Sequence

from headrace.cli.common import table_lines
from headrace.cli.junit import TestCase
from headrace.engine.trace_types import Spending
from headrace.evaluation.report import CaseReport, EvaluationReport, VariantReport


def report_lines(report: EvaluationReport) -> Iterator[str]:
    variants = report["variants"]
    yield f"{report['name']} ({report['file']})"
    yield from report["warnings"]
    for variant in variants:
        for case in variant["cases"]:
            if failures := _failures(case):
                side = f" [{variant['name']}]" if variants[1:] else ""
                yield f"\nFAIL {_one_line(case['name'])}{side}  {case['location']}"
                yield from (f"     {line}" for line in failures)
    remarks = [each for variant in variants for case in variant["cases"] for each in _remarks(case)]
    yield from (f"\nNote: {remark}" for remark in dict.fromkeys(remarks))
    rows = [["", *(variant["name"] for variant in variants)]]
    for sides in zip(*(variant["cases"] for variant in variants), strict=True):
        rows.append(
            [f"{_one_line(sides[0]['name']):.60}", *(f"{c['passes']}/{len(c['trials'])}" for c in sides)]
        )
    figures = [_figures(variant, report["repeat"]) for variant in variants]
    rows += [[""] * len(rows[0]), *([name, *(each[name] for each in figures)] for name in figures[0])]
    yield ""
    yield from table_lines(rows)
    if tokens := report["overhead"]["tokens"]:
        yield f"\nThe judge and the simulated customer used {tokens:,} more tokens. Cost: {_cost(report['overhead'])}."
    below = ", ".join(variant["name"] for variant in variants if not variant["passed"])
    threshold = f"the threshold of {_percent(report['threshold'])}"
    yield (
        f"\nFailed: below {threshold}{f' ({below})' if variants[1:] else ''}."
        if below
        else f"\nPassed {threshold}."
    )


def junit_suites(reports: Sequence[EvaluationReport]) -> dict[str, list[TestCase]]:
    suites = {}
    for report in reports:
        for variant in report["variants"]:
            rates = f"{_percent(variant['passRate'])} passed, and the threshold is {_percent(report['threshold'])}."
            verdict = TestCase("threshold", 0, None if variant["passed"] else rates, [rates])
            suites[f"{report['id']} [{variant['name']}]"] = [*map(_test_case, variant["cases"]), verdict]
    return suites


def _test_case(case: CaseReport) -> TestCase:
    seconds = sum(turn["seconds"] for trial in case["trials"] for turn in trial["turns"])
    failure = "\n".join(f"{case['location']}: {line}" for line in _failures(case))
    return TestCase(case["name"], seconds, failure or None, _remarks(case))


def _failures(case: CaseReport) -> list[str]:
    counts = Counter(_one_line(failure) for trial in case["trials"] for failure in trial["failures"])
    return [f"{failure} ({count} times)" if count > 1 else failure for failure, count in counts.items()]


def _remarks(case: CaseReport) -> list[str]:
    return [*dict.fromkeys(remark for trial in case["trials"] for remark in trial["remarks"])]


def _figures(variant: VariantReport, repeat: int) -> dict[str, str]:
    always = {"Cases that always passed": _percent(variant["alwaysPassRate"])} if repeat > 1 else {}
    return {
        "Trials that passed": _percent(variant["passRate"]),
        **always,
        "Median answer time": _seconds(variant["median"]),
        "95th percentile": _seconds(variant["p95"]),
        "Tokens": f"{variant['tokens']:,}",
        "Cost": _cost(variant),
    }


def _percent(share: float) -> str:
    return f"{round(share * 100, 2):g}%"


def _seconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds:.2f} s"


def _cost(spent: Spending) -> str:
    if spent["cost"] is None:
        return "unknown"
    return f"{'at least ' if spent['unpricedCalls'] else ''}${spent['cost']:.4f}"


def _one_line(text: str) -> str:
    return " ".join(text.split())
