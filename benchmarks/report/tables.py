"""Markdown tables, aligned so that they also read well in a terminal."""

from collections.abc import Sequence

from benchmarks.harness.results import Figures, Verdict


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def figures_table(figures: Figures) -> str:
    rows = [
        [measure, *(number(figures.get(measure, column)) for column in figures.columns)]
        for measure in figures.samples
    ]
    return _table(["", *figures.columns], rows)


def targets_table(verdicts: Sequence[Verdict]) -> str:
    rows = []
    for verdict in verdicts:
        value, goal = number(verdict.value), number(verdict.goal)
        cells = (f"{value}× {verdict.peer}", f"≥ {goal}×") if verdict.peer else (value, f"≤ {goal}")
        rows.append([verdict.title, *cells, "met" if verdict.is_met else "missed"])
    return _table(["", "Headrace", "Target", ""], rows)


def _table(head: list[str], rows: list[list[str]]) -> str:
    first, *others = (max(3, *map(len, column)) for column in zip(head, *rows, strict=True))
    rule = ["-" * first, *("-" * (width - 1) + ":" for width in others)]
    return "\n".join(
        f"| {' | '.join([label.ljust(first), *map(str.rjust, cells, others)])} |"
        for label, *cells in (head, rule, *rows)
    )
