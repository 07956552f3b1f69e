"""What the editor's charts show: runs, failures, latency and cost, period by period."""

from typing import Any

from headrace.engine import ids
from headrace.engine.clock import iso
from headrace.store.database import Database

LATENCY_SAMPLE = 1000
"""A period's percentiles come from its latest completed runs, up to this many."""


async def periods(
    database: Database, start: float, seconds: float, count: int, *, flow: str | None, without_suffix: str
) -> list[dict[str, Any]]:
    """Ids sort by time, so a period is a range of keys: nothing is sorted, and listings can go in between."""
    # NOT LIKE would take several times as long.
    which, value = ("flow = ?", flow) if flow else ("REPLACE(flow, ?, '') = flow", without_suffix)
    runs = f"FROM runs WHERE id >= ? AND id < ? AND {which}"
    totals = f"SELECT COUNT(*), COUNT(CASE WHEN status = 'failed' THEN 1 END), SUM(tokens), SUM(cost) {runs}"
    sample = f"SELECT id, updated {runs} AND status IN ('completed', 'waiting') ORDER BY id DESC LIMIT ?"
    found = []
    for begins in (start + seconds * number for number in range(count)):
        bounds = (ids.first_at(begins), ids.first_at(begins + seconds), value)
        [(started, failed, tokens, cost)] = await database.fetch(totals, bounds, slow=True)
        ended = await database.fetch(sample, (*bounds, LATENCY_SAMPLE), slow=True) if started else []
        times = sorted(max(updated - ids.time_of(id), 0) for id, updated in ended)
        found.append(
            {
                "start": iso(begins),
                "runs": started,
                "failed": failed,
                "tokens": int(tokens or 0),
                "cost": cost or 0,
                "median": times[len(times) // 2] if times else None,
                "p95": times[int(len(times) * 0.95)] if times else None,
            }
        )
    return found
