from typing import Annotated, Literal

from pydantic import Field

from headrace.operations import chats
from headrace.operations.chats import Handover
from headrace.server.api.common import Body, Json, Limit, Page, TheAgent, api_router, page_by_id
from headrace.store.chats import HandoverStatus

router = api_router("handovers")


class StaffMessage(Body):
    text: str
    """Markdown."""
    id: Annotated[str, Field(min_length=1, max_length=200)] | None = None
    """Your own id for this message. Sending it again under the same id sends nothing more."""
    by: str | None = None
    """Who wrote it, for the record."""


class HandBack(Body):
    note: str | None = None
    """For the model. It is not sent to the customer."""
    by: str | None = None


@router.get("/handovers")
async def list_handovers(
    agent: TheAgent,
    status: Literal[HandoverStatus, "all"] = "open",
    cursor: str | None = None,
    limit: Limit = 100,
) -> Json[Page[Handover]]:
    wanted = None if status == "all" else status
    return page_by_id(await agent.handovers(wanted, limit=limit + 1, before=cursor), limit)


@router.get("/handovers/{id}")
async def get_handover(agent: TheAgent, id: str) -> Json[Handover]:
    return Json(await chats.handover(agent.database, id))


@router.post("/handovers/{id}/messages")
async def write_to_customer(agent: TheAgent, id: str, message: StaffMessage) -> Json[Handover]:
    """The reply comes once the message is stored. A hand-over that has ended gives 409."""
    return Json(await agent.write_to_customer(id, message.text, message_id=message.id, by=message.by))


@router.post("/handovers/{id}/hand-back")
async def hand_back(agent: TheAgent, id: str, ending: HandBack) -> Json[Handover]:
    """The flow goes on, and knows what was said. A second request gets 409 and changes nothing."""
    return Json(await agent.hand_back(id, by=ending.by, note=ending.note))
