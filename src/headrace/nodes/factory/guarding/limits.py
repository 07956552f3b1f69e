"""A guard's settings, and the range of values that they allow."""

import math
import re
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, model_validator

from headrace.config.settings import Duration
from headrace.flow.schema import AttachableSettings
from headrace.nodes.factory.guarding.history import History
from headrace.script.expressions import Expression
from headrace.script.scope import Keys
from headrace.script.templates import Identifier, Template, parse

_DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_PLAIN_PATH = re.compile(r"[\w\s$.'\"\[\]]+")


class Interval(NamedTuple):
    low: float
    high: float

    def contains(self, value: float) -> bool:
        return self.low <= value <= self.high

    def __str__(self) -> str:
        if self.low > self.high:
            return "no value is allowed just now"
        if math.isinf(self.low):
            return f"it must be at most {self.high:.15g}"
        if math.isinf(self.high):
            return f"it must be at least {self.low:.15g}"
        return f"it must be from {self.low:.15g} to {self.high:.15g}"


class GuardSettings(AttachableSettings):
    value: Template | None = None
    """The number to check. By default the input's `value`, or else its `payload`."""
    min: float | None = None
    max: float | None = None
    max_change: float | None = Field(default=None, ge=0)
    """How far the value may be from the last one that was sent, and from each one in force during `per`."""
    per: Annotated[Duration, Field(gt=0)] | None = None
    key: Identifier | None = None
    """A template keeps a history for each machine. A fixed key shares one history among guards."""
    initial: float | None = None
    """The value in force before any is sent. Without it, the first value only has to be in range."""
    on_violation: Literal["reject", "clamp"] = "reject"
    """`reject` leaves by the port `rejected`. `clamp` passes on the nearest value that is allowed."""

    @model_validator(mode="after")
    def _require_limits_that_leave_room(self) -> Self:
        if self.per and self.max_change is None:
            raise ValueError('"per" needs a "maxChange"')
        if self.range.low > self.range.high:
            raise ValueError(f'"min" ({self.min:g}) is above "max" ({self.max:g})')
        if (first := self._near([] if self.initial is None else [self.initial])).low > first.high:
            raise ValueError(f'"initial" ({self.initial:g}) is more than "maxChange" outside "min" and "max"')
        return self

    @property
    def range(self) -> Interval:
        return Interval(
            -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        )

    @property
    def has_history(self) -> bool:
        return self.max_change is not None or self.key is not None

    @cached_property
    def path(self) -> Keys | None:
        """The path from which the value is read, if the `value` setting is only a path."""
        match parse(self.value.source) if self.value and isinstance(self.value.source, str) else None:
            case [Expression() as expression]:
                return plain_path(expression)
        return None

    def allowed(self, history: History) -> Interval:
        return self._near(history.in_force(self.per or 0))

    def _near(self, values: list[float]) -> Interval:
        if self.max_change is None or not values:
            return self.range
        # Rounded, so that 0.1 and a change of 0.7 allow 0.8.
        low, high = (
            float(f"{x:.15g}") for x in (max(values) - self.max_change, min(values) + self.max_change)
        )
        return Interval(max(low, self.range.low), min(high, self.range.high))


def plain_path(expression: Expression) -> Keys | None:
    """The path that an expression reads, if the expression is only that path."""
    paths = expression.paths if _PLAIN_PATH.fullmatch(expression.source) else []
    return paths[0] if len(paths) == 1 else None


def as_number(given: Any) -> float | None:
    """Convert a number, or text that holds one, to a finite number. Returns None for anything else."""
    if isinstance(given, str) and _DECIMAL.fullmatch(given.strip()):
        given = int_if_whole(float(given))
    is_number = isinstance(given, int | float) and not isinstance(given, bool)
    return given if is_number and abs(given) < 1e308 else None


def int_if_whole(number: float) -> float:
    """Convert a whole number to an int, because more equipment can read `200` than `200.0`."""
    return int(number) if abs(number) < 2**53 and number == int(number) else number
