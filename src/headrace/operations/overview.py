"""What runs add up to, by flow and period. Sums of the past are remembered, at no cost to storing a run."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from headrace.engine import ids, trace
from headrace.engine.backend import Backend
from headrace.engine.clock import iso
from headrace.engine.trace_types import CacheUse, Spending
from headrace.flow.graph import TEST_RUN_SUFFIX
from headrace.store.database import Database
from headrace.store.rows import UNFINISHED

LATENCY_SAMPLE = 1000
"""A period's percentiles come from its latest completed runs, up to this many."""
_SETTLING_SECONDS = 60
"""By then a run that has its id is stored."""
_SHORTEST_SPAN, _LONGEST_SPAN = 2**5, 2**16
_SPANS_KEPT = 4096
_ALL_TIME = 2**32
_IN_SPAN = "FROM runs WHERE id >= ? AND id < ?"
# The expression keeps the planner off the index by flow, which would have it visit every run.
_SUMS = f"""
    SELECT flow, COUNT(*), COUNT(CASE WHEN status = 'failed' THEN 1 END), SUM(tokens), SUM(cost), SUM(unpriced),
    SUM(cached), SUM(saved)
    {_IN_SPAN} GROUP BY flow || '', flow
"""
_MAY_CHANGE = f"""
    SELECT status, COUNT(*), SUM(tokens), SUM(cost) {_IN_SPAN} AND status <> 'completed'
    AND status IN ({", ".join(map(repr, sorted({"failed", *UNFINISHED})))}) GROUP BY status ORDER BY status
"""
"""Only unfinished runs, and failed ones by a retry. It reads nothing but the index by status."""


class Period(Spending, CacheUse):
    start: str
    runs: int
    failed: int
    median: float | None
    """Latency in seconds. Null if no run completed."""
    p95: float | None


class Total(NamedTuple):
    runs: int
    failed: int
    tokens: int
    cost: float
    unpriced: int
    cached: int
    saved: float

    @property
    def spending(self) -> Spending:
        return trace.spending(self.tokens, self.cost, self.unpriced)

    @property
    def cache_use(self) -> CacheUse:
        return {"cachedTokens": self.cached, "saved": self.saved}


class Totals:
    def __init__(self, database: Database, engine: Backend) -> None:
        self._database = database
        self._engine = engine
        self._remembered: dict[tuple[int, int], tuple[object, list[tuple[Any, ...]]]] = {}

    async def between(self, start: float, end: float = _ALL_TIME) -> dict[str, Total]:
        """By flow, for the runs that began in this time."""
        now, retention = self._engine.clock.now(), self._engine.settings.retention
        # Runs come at one end of the database, and go at the other.
        [(oldest,)] = await self._database.fetch("SELECT COALESCE(MIN(id), 0) FROM runs")
        kept_since = max(0 if retention == "forever" else now - retention, ids.time_of(oldest))
        spans = list(_spans(max(start, kept_since), min(end, now - _SETTLING_SECONDS))) if oldest else []
        first, last = (spans[0][0], spans[-1][1]) if spans else (start, start)
        rows = [*await self._fetch(_SUMS, start, first), *await self._fetch(_SUMS, last, end)]
        for span in spans:
            rows += await self._recall(span)
        by_flow: dict[str, list[list[Any]]] = {}
        for flow, *sums in rows:
            by_flow.setdefault(flow, []).append(sums)
        return {flow: _added(sums) for flow, sums in by_flow.items()}

    async def period(self, start: float, end: float, flow: str | None) -> Period:
        """One point of the editor's charts: for one flow, or else for all but test runs."""
        by_flow = await self.between(start, end)
        total = _added(
            sums for name, sums in by_flow.items() if (name == flow if flow else TEST_RUN_SUFFIX not in name)
        )
        # NOT LIKE would take several times as long.
        which, value = ("flow = ?", flow) if flow else ("REPLACE(flow, ?, '') = flow", TEST_RUN_SUFFIX)
        sample = f"""
            SELECT id, updated {_IN_SPAN} AND {which} AND status IN ('completed', 'waiting')
            ORDER BY id DESC LIMIT ?
        """
        ended = await self._fetch(sample, start, end, value, LATENCY_SAMPLE) if total.runs else []
        times = sorted(max(updated - ids.time_of(id), 0) for id, updated in ended)
        return {
            "start": iso(start),
            "runs": total.runs,
            "failed": total.failed,
            **total.spending,
            **total.cache_use,
            "median": times[len(times) // 2] if times else None,
            "p95": times[int(len(times) * 0.95)] if times else None,
        }

    async def _recall(self, span: tuple[int, int]) -> list[tuple[Any, ...]]:
        """A span's sums hold for as long as those of its runs that may change have not."""
        changeable = await self._fetch(_MAY_CHANGE, *span)
        before, sums = self._remembered.pop(span, (None, []))
        if before != changeable:
            sums = await self._fetch(_SUMS, *span)
        self._remembered[span] = changeable, sums
        if len(self._remembered) > _SPANS_KEPT:
            del self._remembered[next(iter(self._remembered))]
        return sums

    async def _fetch(self, sql: str, start: float, end: float, *more: Any) -> list[tuple[Any, ...]]:
        """Ids sort by time, so a span is a range of keys. Other reads can go in between two spans."""
        return await self._database.fetch(sql, (ids.first_at(start), ids.first_at(end), *more), slow=True)


def _spans(start: float, end: float) -> Iterator[tuple[int, int]]:
    """Fill a time with spans that each start at a multiple of their length, and so recur in other questions."""
    at = (int(start) // _SHORTEST_SPAN + 1) * _SHORTEST_SPAN
    while at + _SHORTEST_SPAN <= end:
        length = _LONGEST_SPAN
        while at % length or at + length > end:
            length //= 2
        yield at, at + length
        at += length


def _added(parts: Iterable[Iterable[Any]]) -> Total:
    runs, failed, tokens, cost, unpriced, cached, saved = map(
        sum, zip([0] * len(Total._fields), *parts, strict=True)
    )
    return Total(runs, failed, int(tokens), cost, int(unpriced), int(cached), saved)
