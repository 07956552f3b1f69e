"""The values that have been in force under one guard, and how far the next may be from them."""

import math
from itertools import groupby
from typing import NamedTuple

from headrace.engine.core import Engine

SCOPE = "guardHistories"
_STEPS = 100
_MOST_AHEAD = 86400


class Sent(NamedTuple):
    value: float
    until: float | None = None
    """When a later value is known to have taken its place."""
    attempt: str | None = None
    """Set while it is not known to have arrived. Until then, both it and the value before it count."""


class History:
    def __init__(self, engine: Engine, name: str, initial: float | None) -> None:
        self._engine = engine
        self.name = name
        self._stored_name = engine.digest(
            name
        )  # The name may hold a customer's id, which an erasure must not leave.
        self._start = [] if initial is None else [Sent(initial)]

    def in_force(self, seconds: float) -> list[float]:
        """The values that were in force, or may have been, at any moment in the last `seconds`."""
        since = self._engine.clock.now() - seconds
        return [each.value for each in self._read() if each.until is None or each.until > since]

    def begin(self, attempt: str, value: float) -> None:
        self._write([*self._read(), Sent(value, None, attempt)])

    def withdraw(self, attempt: str) -> None:
        self._write([each for each in self._read() if each.attempt != attempt])

    def confirm(self, attempt: str, keep_for: float) -> None:
        sent, now = self._read(), self._engine.clock.now()
        at = max((index for index, each in enumerate(sent) if each.attempt == attempt), default=None)
        if at is None:
            return
        # A value that lies between later ones can never again be the one that binds.
        earlier, low, high = [], sent[at].value, sent[at].value
        for value, until, _ in reversed(sent[:at]):
            until = now if until is None else until
            if until > now - keep_for and not low <= value <= high:
                earlier.append(Sent(value, until))
                low, high = min(low, value), max(high, value)
        earlier = _coarser(earlier, keep_for / _STEPS) if len(earlier) > _STEPS else earlier
        self._write([*reversed(earlier), Sent(sent[at].value), *sent[at + 1 :]])

    def _read(self) -> list[Sent]:
        """A value that ends in the future was replaced under a wrong clock, and so has ended."""
        stored = map(Sent._make, self._engine.state.get(SCOPE, self._stored_name) or self._start)
        latest = self._engine.clock.now() + _MOST_AHEAD
        return [each for each in stored if (each.until or 0) < latest]

    def _write(self, sent: list[Sent]) -> None:
        if sent == self._start:  # Nothing was sent, so `initial` may still be changed.
            self._engine.state.delete(SCOPE, self._stored_name)
        else:
            self._engine.state.set(SCOPE, self._stored_name, [[*each] for each in sent])


def _coarser(sent: list[Sent], step: float) -> list[Sent]:
    """Only the extremes of each step of time, in force to its end. That errs on the strict side."""
    kept = []
    for until, group in groupby(sent, lambda each: math.ceil(round((each.until or 0) / step, 3)) * step):
        values = [each.value for each in group]
        kept += [Sent(value, until) for value in {min(values), max(values)}]
    return kept
