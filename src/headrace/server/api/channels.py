from collections.abc import Sequence
from typing import Annotated

from fastapi import Query, Response

from headrace.integrations.channels.health import ChannelStatus
from headrace.operations import chats
from headrace.operations.chats import ChannelMessage, UnsentState
from headrace.server.api.common import Items, Json, Limit, Page, TheAgent, api_router, download, page_by_id

router = api_router("channels")


@router.get("/channels")
async def list_channels(agent: TheAgent) -> Json[Items[ChannelStatus]]:
    """Each channel's health, and how many of its messages have not been sent."""
    return Json({"items": await agent.channels()})


@router.get("/chats/{id:path}/messages")
async def list_messages(
    agent: TheAgent, id: str, customer: str | None = None, cursor: str | None = None, limit: Limit = 50
) -> Json[Page[ChannelMessage]]:
    """One customer's messages in a chat, and the answers to them. A group's chat needs `customer`."""
    return page_by_id(await agent.messages(id, customer, limit=limit + 1, before=cursor), limit)


@router.get("/messages/{id}/files/{index}")
async def get_message_file(agent: TheAgent, id: str, index: int) -> Response:
    """One of a message's `files`, counted from 0. The media type that its sender claimed is not used."""
    file = await chats.file(agent.database, id, index)
    return download(file.get("filename") or "file", "application/octet-stream", file["data"])


@router.get("/outbox")
async def list_outbox(
    agent: TheAgent,
    state: Annotated[Sequence[UnsentState], Query()] = chats.NEEDS_STAFF,
    cursor: str | None = None,
    limit: Limit = 100,
) -> Json[Page[ChannelMessage]]:
    """The messages in these states."""
    return page_by_id(await agent.outbox(state, limit=limit + 1, before=cursor), limit)


@router.post("/outbox/{id}/resend", status_code=204)
async def resend(agent: TheAgent, id: str) -> Response:
    """Queue a failed or unknown message again. An unknown one may then arrive twice. Any other gets 409."""
    await agent.resend(id)
    return Response(status_code=204)


@router.post("/outbox/{id}/dismiss", status_code=204)
async def dismiss(agent: TheAgent, id: str) -> Response:
    """Give up on a failed or unknown message. It stays in its chat, as `dismissed`."""
    await agent.dismiss(id)
    return Response(status_code=204)
