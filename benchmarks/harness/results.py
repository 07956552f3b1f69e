"""A scenario's figures, and the targets that they are held to."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from statistics import median

from benchmarks.harness.contenders import HEADRACE


@dataclass
class Figures:
    samples: dict[str, dict[str, list[float]]] = field(default_factory=dict)
    """Each round's value, by measure and then by column. A column is a contender or a size."""

    def record(self, column: str, values: Mapping[str, float]) -> None:
        for measure, value in values.items():
            self.samples.setdefault(measure, {}).setdefault(column, []).append(value)

    def get(self, measure: str, column: str) -> float | None:
        rounds = self.samples.get(measure, {}).get(column)
        return median(rounds) if rounds else None

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for row in self.samples.values() for column in row))


@dataclass(frozen=True)
class Verdict:
    title: str
    value: float
    goal: float
    is_met: bool
    peer: str | None = None
    """If there is one, `value` and `goal` are its cost over Headrace's."""


@dataclass(frozen=True)
class Ratio:
    """The peer's cost should be at least `goal` times Headrace's."""

    title: str
    measure: str
    peer: str
    goal: float

    def judge(self, figures: Figures) -> Verdict | None:
        ours, theirs = figures.get(self.measure, HEADRACE), figures.get(self.measure, self.peer)
        if ours is None or theirs is None:
            return None
        ratio = theirs / ours if ours > 0 else math.nan
        return Verdict(self.title, ratio, self.goal, ratio >= self.goal, self.peer)


@dataclass(frozen=True)
class Ceiling:
    """Headrace's figure should be at most `goal`."""

    title: str
    measure: str
    goal: float

    def judge(self, figures: Figures) -> Verdict | None:
        ours = figures.get(self.measure, HEADRACE)
        return None if ours is None else Verdict(self.title, ours, self.goal, ours <= self.goal)


@dataclass
class Result:
    name: str
    figures: Figures
    verdicts: list[Verdict]
    seconds: float
    error: str | None
