"""The values that were in force under one guard, which limit how far the next value may be from them."""

import math
from itertools import groupby
from typing import NamedTuple

from headrace.engine.core import Engine

SCOPE = "guardHistories"
_STEPS = 100
_MOST_AHEAD = 86400


class SentValue(NamedTuple):
    value: float
    until: float | None = None
    """The time at which a later value is known to have replaced this one."""
    attempt: str | None = None
    """Set while it is unknown whether the value arrived. Meanwhile both this value and the previous one count."""


class History:
    def __init__(self, engine: Engine, name: str, initial: float | None) -> None:
        self._engine = engine
        self.name = name
        # The name is hashed, because it may hold a customer's id, which must not remain after an erasure.
        self._stored_name = engine.digest(name)
        self._start = [] if initial is None else [SentValue(initial)]

    def in_force(self, seconds: float) -> list[float]:
        """The values that were in force, or may have been, at any moment in the last `seconds`."""
        since = self._engine.clock.now() - seconds
        return [each.value for each in self._read() if each.until is None or each.until > since]

    def begin(self, attempt: str, value: float) -> None:
        self._write([*self._read(), SentValue(value, None, attempt)])

    def withdraw(self, attempt: str) -> None:
        self._write([each for each in self._read() if each.attempt != attempt])

    def confirm(self, attempt: str, keep_for: float) -> None:
        sent, now = self._read(), self._engine.clock.now()
        at = max((index for index, each in enumerate(sent) if each.attempt == attempt), default=None)
        if at is None:
            return
        # Drop each value that lies between later ones, because it can never again set the limit.
        earlier, low, high = [], sent[at].value, sent[at].value
        for value, until, _ in reversed(sent[:at]):
            until = now if until is None else until
            if until > now - keep_for and not low <= value <= high:
                earlier.append(SentValue(value, until))
                low, high = min(low, value), max(high, value)
        earlier = _downsample(earlier, keep_for / _STEPS) if len(earlier) > _STEPS else earlier
        self._write([*reversed(earlier), SentValue(sent[at].value), *sent[at + 1 :]])

    def _read(self) -> list[SentValue]:
        """Read the history. An end far in the future was recorded with a wrong clock, so that value is dropped."""
        stored = map(SentValue._make, self._engine.state.get(SCOPE, self._stored_name) or self._start)
        latest = self._engine.clock.now() + _MOST_AHEAD
        return [each for each in stored if (each.until or 0) < latest]

    def _write(self, sent: list[SentValue]) -> None:
        if sent == self._start:  # Nothing was sent, so `initial` may still be changed.
            self._engine.state.delete(SCOPE, self._stored_name)
        else:
            self._engine.state.set(SCOPE, self._stored_name, [[*each] for each in sent])


def _downsample(sent: list[SentValue], step: float) -> list[SentValue]:
    """Keep only the extremes of each time step, and let them last to its end. This can only make the limit stricter."""
    kept = []
    for until, group in groupby(sent, lambda each: math.ceil(round((each.until or 0) / step, 3)) * step):
        values = [each.value for each in group]
        kept += [SentValue(value, until) for value in {min(values), max(values)}]
    return kept
