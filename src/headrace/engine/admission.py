"""Bounds the runs in memory by number and by size, and keeps one flow or customer from taking all the capacity."""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from headrace.common import limits
from headrace.common.errors import HeadraceError

_FLOW_SHARE = 4
"""A flow may use this many times the capacity that is still free, so alone it gets four fifths."""
_TOO_MANY = "Too many runs of this {} are waiting. Try again shortly."
_TOO_LARGE = (
    "The waiting runs of this {} hold too much data. "
    "Try again shortly, or raise limits.waitingMegabytes in headrace.yaml."
)


class CustomerOverloaded(HeadraceError):
    """One customer or session has used up its share, and others' input is still taken."""


def overloaded(whose: str) -> HeadraceError:
    kind = HeadraceError if whose == "flow" else CustomerOverloaded
    return kind("overloaded", _TOO_MANY.format(whose), transient=True)


@dataclass(slots=True)
class _Usage:
    groups: tuple[Hashable, ...]
    """The run's flow, and its customer in that flow."""
    input_bytes: int
    bytes: int = 0


class Admission:
    is_crowded = False
    """True once half of the capacity is used. Before that no share can be exhausted, so none is checked."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._held: dict[int, _Usage] = {}
        self._runs: Counter[Hashable] = Counter()
        self._bytes: Counter[Hashable] = Counter()
        self._total_bytes = 0

    def require_room(self, flow: str, customer: str) -> None:
        if reason := self._refusal(flow, _FLOW_SHARE, "flow"):
            raise HeadraceError("overloaded", reason, transient=True)
        if reason := self._refusal((flow, customer), 1, "customer"):
            raise CustomerOverloaded("overloaded", reason, transient=True)

    def has_room(self, flow: str) -> bool:
        return self._refusal(flow, _FLOW_SHARE, "flow") is None

    @property
    def full_flows(self) -> list[str]:
        return sorted(group for group in self._runs if isinstance(group, str) and not self.has_room(group))

    def _refusal(self, group: Hashable, share: int, whose: str) -> str | None:
        if self._runs.get(group, 0) >= (limits.ACTIVE_RUNS - len(self._held)) * share:
            return _TOO_MANY.format(whose)
        if self._bytes.get(group, 0) >= (self._max_bytes - self._total_bytes) * share:
            return _TOO_LARGE.format(whose)
        return None

    def add(self, run_id: int, flow: str, customer: str, input_bytes: int, log_bytes: int) -> None:
        held = self._held[run_id] = _Usage((flow, (flow, customer)), input_bytes)
        self._runs.update(held.groups)
        self.set_log_size(run_id, log_bytes)

    def set_log_size(self, run_id: int, log_bytes: int) -> None:
        if held := self._held.get(run_id):
            self._resize(held, held.input_bytes + log_bytes)

    def remove(self, run_id: int) -> None:
        if held := self._held.pop(run_id, None):
            self._resize(held, 0)
            for group in held.groups:
                self._runs[group] -= 1
                if not self._runs[group]:
                    del self._runs[group], self._bytes[group]

    def _resize(self, held: _Usage, size: int) -> None:
        more, held.bytes = size - held.bytes, size
        self._total_bytes += more
        for group in held.groups:
            self._bytes[group] += more
        self.is_crowded = (
            2 * len(self._held) >= limits.ACTIVE_RUNS or 2 * self._total_bytes >= self._max_bytes
        )


def footprint(value: object) -> int:
    """Roughly how many bytes a value takes, with the copies that a call makes of its lists and objects."""
    size, pending = 0, [value]
    while pending:
        value = pending.pop()
        size += 200
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict):
            size += 300 + sum(map(len, value))
            pending += value.values()
        elif isinstance(value, list):
            pending += value
    return size
