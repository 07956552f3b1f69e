"""Pages of runs, conversations and approvals, newest first."""

from typing import Any

from headrace.store.database import Database
from headrace.store.rows import ApprovalRow, ConversationRow, RunRow


async def runs(
    database: Database,
    limit: int,
    *,
    before: int | None = None,
    status: str | None = None,
    flow: str | None = None,
    session: str | None = None,
    customer: str | None = None,
) -> list[RunRow]:
    """A page of runs, without their state, which may be large."""
    conditions = {
        "id < ?": before,
        "status = ?" + (" AND status <> 'completed'" if status != "completed" else ""): status,
        # Any other filter leaves fewer rows than the flow's does, so keep the planner off that index.
        ("flow || '' = ?" if session or customer or status not in (None, "completed") else "flow = ?"): flow,
        "session = ? AND kept = 1": session,
        "customer = ?": customer,
    }
    rows = await page(database, f"SELECT {', '.join(RunRow._fields[:-1])}, NULL FROM runs", conditions, limit)
    return [RunRow(*row) for row in rows]


async def conversations(
    database: Database,
    limit: int,
    *,
    until: float | None = None,
    skip: int = 0,
    flow: str | None = None,
    kind: str | None = None,
    id: str | None = None,
    customer: str | None = None,
) -> list[ConversationRow]:
    """A page of conversations.

    Several can have the same time, so a page starts at `until` and skips the first `skip`, which were shown.
    """
    conditions = {
        "updated <= ?": until,
        "flow || '' = ?": flow,
        "kind = ?": kind,
        "id = ?": id,
        "customer = ?": customer,
    }
    rows = await page(
        database,
        "SELECT * FROM conversations",
        conditions,
        skip + limit,
        "updated DESC, flow, kind, id, customer",
    )
    return [ConversationRow(*row) for row in rows[skip:]]


async def approvals(
    database: Database, limit: int, *, before: int | None, status: str | None
) -> list[ApprovalRow]:
    select = f"SELECT {', '.join(ApprovalRow._fields)} FROM approvals"
    rows = await page(database, select, {"id < ?": before, "status = ?": status}, limit)
    return [ApprovalRow(*row) for row in rows]


async def page(
    database: Database, select: str, conditions: dict[str, Any], limit: int, order: str = "id DESC"
) -> list[tuple[Any, ...]]:
    given = {condition: value for condition, value in conditions.items() if value is not None}
    where = f"WHERE {' AND '.join(given)}" if given else ""
    return await database.fetch(
        f"{select} {where} ORDER BY {order} LIMIT ?", [*given.values(), limit], slow=True
    )
