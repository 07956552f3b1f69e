from typing import Annotated, Any

from fastapi import APIRouter, Query

from headrace.agent import Agent
from headrace.engine import ids, operator
from headrace.engine.clock import iso
from headrace.engine.conversation import Conversation, Kind
from headrace.engine.store import ConversationRow
from headrace.server.api.common import Json, Limit, TheAgent, page
from headrace.store import listings

router = APIRouter(tags=["sessions"])
_MOST_NAMESAKES = 1000


@router.get("/sessions")
async def list_sessions(
    agent: TheAgent,
    flow: str | None = None,
    kind: Kind | None = None,
    id: str | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9]{1,12}\.[0-9]{1,20}:[0-9]{1,9}$")] = None,
    limit: Limit = 50,
) -> Json:
    """Sessions, and the histories of memory nodes, most recently changed first."""
    time, _, shown = (cursor or ":0").partition(":")
    until, skip = float(time) if time else None, int(shown)
    rows = await listings.conversations(
        agent.database, limit + 1, until=until, skip=skip, flow=flow, kind=kind, id=id
    )

    def after(last: ConversationRow) -> str:
        at_once = sum(row.updated == last.updated for row in rows[:limit]) + skip * (last.updated == until)
        return f"{last.updated}:{at_once}"

    return page(rows, limit, _summary, after)


@router.get("/sessions/{id:path}")
async def get_session(agent: TheAgent, id: str, flow: str | None = None, kind: Kind | None = None) -> Json:
    """Each session and history with this id, with its memory and messages."""
    items = []
    for row in await _find(agent, id, flow, kind):
        conversation = Conversation(agent.engine, row.flow, row.kind, row.id)
        await conversation.load()
        await conversation.load_turns()
        items.append(_summary(row) | {"memory": conversation.memory, "messages": conversation.messages})
    return Json({"items": items})


@router.delete("/sessions/{id:path}")
async def clear_session(agent: TheAgent, id: str, flow: str | None = None, kind: Kind | None = None) -> Json:
    """Forget each session and history with this id."""
    rows = await _find(agent, id, flow, kind)
    for row in sorted(rows, key=lambda row: row.kind != "session"):  # One that is in use stops the rest.
        await operator.clear(agent.engine, row.flow, row.kind, row.id)
    return Json({"items": list(map(_summary, rows))})


async def _find(agent: Agent, id: str, flow: str | None, kind: Kind | None) -> list[ConversationRow]:
    rows = await listings.conversations(agent.database, _MOST_NAMESAKES, flow=flow, kind=kind, id=id)
    if not rows:
        raise ids.not_found(id, "session")
    return rows


def _summary(row: ConversationRow) -> dict[str, Any]:
    return {
        "id": row.id,
        "flow": row.flow,
        "kind": row.kind,
        "waitingOn": row.waiting,
        "updatedAt": iso(row.updated),
    }
