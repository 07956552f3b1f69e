"""What staff see of chats: their messages, the messages that did not go out, and hand-overs."""

from collections.abc import Collection
from typing import Literal

from typing_extensions import TypedDict

from headrace.common.errors import HeadraceError
from headrace.common.messages import Attachment
from headrace.common.values import to_text, unpack
from headrace.engine import chats, ids
from headrace.engine.clock import iso
from headrace.store import chat_queries
from headrace.store.chats import ChatMessageRow, HandoverRow, HandoverStatus, OutboxRow, OutboxState, Sender
from headrace.store.database import Database

UnsentState = Literal["queued", "failed", "unknown", "dismissed"]
NEEDS_STAFF: tuple[UnsentState, ...] = ("failed", "unknown")
_LONGEST_TEXT = 20_000


class ChannelMessage(chats.ChatMessage):
    channel: str
    chat: str
    customer: str
    """Who wrote it, or whom it is for. In a group, several customers have the same `chat`."""
    runId: str | None
    state: Literal["sent", UnsentState] | None
    """Null if the customer wrote it. An `unknown` one may or may not have arrived."""
    cause: str | None
    """Why it failed, or why it is unknown."""


class Handover(TypedDict):
    id: str
    runId: str
    flow: str
    node: str
    channel: str | None
    """Null if the conversation came through no channel, as in a test run."""
    chat: str
    """Also the id of the session."""
    customer: str | None
    customerName: str | None
    """As the platform or the customer gave it, so it proves nothing."""
    status: HandoverStatus
    summary: str
    lastSender: Sender | None
    """Who wrote the chat's latest message."""
    askedAt: str
    expiresAt: str | None
    by: str | None
    note: str | None


async def messages(
    database: Database, chat: str, customer: str | None, limit: int, before: str | None
) -> list[ChannelMessage]:
    if customer is None and await chat_queries.has_several_customers(database, chat):
        raise HeadraceError("conflict", f'Several customers write in "{chat:.100}". Name the customer too.')
    found = await chat_queries.messages(database, chat, limit, customer=customer, before=_cursor(before))
    return [_message(*each) for each in found]


async def outbox(
    database: Database, states: Collection[UnsentState], limit: int, before: str | None
) -> list[ChannelMessage]:
    stored: set[OutboxState] = {*states, "sending"} if "queued" in states else {*states}
    found: dict[int, ChannelMessage] = {}
    for state in stored:
        for row, unsent in await chat_queries.outbox(database, state, limit, before=_cursor(before)):
            found[row.id] = _message(row, unsent)
    return [found[id] for id in sorted(found, reverse=True)[:limit]]


async def file(database: Database, message_id: str, index: int) -> Attachment:
    files = await chat_queries.files_of(database, ids.read(message_id, "message"))
    if 0 <= index < len(files):
        return files[index]
    raise ids.not_found(f"{message_id}/{index}", "file")


async def handovers(
    database: Database, status: HandoverStatus | None, limit: int, before: str | None
) -> list[Handover]:
    found = await chat_queries.handovers(database, limit, status=status, before=_cursor(before))
    return [_handover(*each) for each in found]


async def handover(database: Database, id: str) -> Handover:
    for found in await chat_queries.handovers(database, 1, id=ids.read(id, "hand-over")):
        return _handover(*found)
    raise ids.not_found(id, "hand-over")


def require_sendable(text: str) -> None:
    if not text.strip():
        raise HeadraceError("bad_request", "The message is empty.")
    if len(text) > _LONGEST_TEXT:
        message = f"The message has {len(text):,} characters, and the limit is {_LONGEST_TEXT:,}."
        raise HeadraceError("bad_request", message)


def _cursor(id: str | None) -> int | None:
    return ids.read(id, "cursor") if id else None


def _message(row: ChatMessageRow, unsent: OutboxRow | None) -> ChannelMessage:
    state = "sent" if unsent is None else "queued" if unsent.state == "sending" else unsent.state
    return {
        **chats.shown(row),
        "channel": row.channel,
        "chat": row.chat,
        "customer": row.customer,
        "runId": ids.show(row.run) if row.run else None,
        "state": None if row.sender == "customer" else state,
        "cause": unsent.error if unsent and state != "queued" else None,
    }


def _handover(row: HandoverRow, channel: str | None, last_sender: Sender | None) -> Handover:
    details = unpack(row.details)
    return {
        "id": ids.show(row.id),
        "runId": ids.show(row.run),
        "flow": row.flow,
        "node": row.node,
        "channel": channel,
        "chat": row.chat,
        "customer": row.customer,
        "customerName": to_text(name) if (name := details.get("customerName")) else None,
        "status": row.status,
        "summary": details["summary"],
        "lastSender": last_sender,
        "askedAt": iso(ids.time_of(row.id)),
        "expiresAt": iso(row.expires_at) if row.expires_at else None,
        "by": details["by"],
        "note": details["note"],
    }
