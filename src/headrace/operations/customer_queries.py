"""What is known of customers. They have no table: a customer is whoever runs and conversations belong to."""

from typing import Any

from headrace.engine import ids, trace
from headrace.engine.clock import iso
from headrace.engine.trace_types import Spending
from headrace.store.database import Database

_SUMS = "COUNT(*), SUM(tokens), SUM(cost), SUM(unpriced)"


class CustomerUsage(Spending):
    id: str
    runs: int


class CustomerSummary(CustomerUsage):
    conversations: int
    lastSeenAt: str | None


async def page(database: Database, limit: int, after: str) -> list[str]:
    """In the order of their ids."""
    first = "SELECT DISTINCT customer FROM {} WHERE customer > ? ORDER BY customer LIMIT ?"
    sql = f"""
        SELECT * FROM ({first.format("runs")}) AS a UNION SELECT * FROM ({first.format("conversations")}) AS b
        ORDER BY 1 LIMIT ?
    """
    return [id for (id,) in await database.fetch(sql, (after, limit, after, limit, limit), slow=True)]


async def summary(database: Database, customer: str) -> CustomerSummary:
    sql = f"SELECT MAX(updated), {_SUMS} FROM runs WHERE customer = ?"
    [(last_run, *sums)] = await database.fetch(sql, (customer,), slow=True)
    sql = "SELECT COUNT(*), MAX(updated) FROM conversations WHERE customer = ?"
    [(conversations, last_turn)] = await database.fetch(sql, (customer,), slow=True)
    last_seen = max(last_run or 0, last_turn or 0)
    return {
        **_spending(customer, *sums),
        "conversations": conversations,
        "lastSeenAt": iso(last_seen) if last_seen else None,
    }


async def usage(database: Database, since: float, limit: int) -> list[CustomerUsage]:
    """Those who have cost the most come first."""
    # The expression keeps the planner off the index by customer, which would have it visit every run.
    sql = f"""
        SELECT customer, {_SUMS} FROM runs WHERE id >= ? AND customer || '' IS NOT NULL
        GROUP BY customer || '', customer ORDER BY 4 DESC, 3 DESC, 2 DESC, 1 LIMIT ?
    """
    return [
        _spending(*row) for row in await database.fetch(sql, (ids.first_at(max(since, 0)), limit), slow=True)
    ]


def _spending(customer: str, runs: int, tokens: Any, cost: float | None, unpriced: Any) -> CustomerUsage:
    return {"id": customer, "runs": runs, **trace.spending(int(tokens or 0), cost or 0, int(unpriced or 0))}
