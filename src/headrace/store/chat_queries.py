"""Queries on the messages of chats, and on the outbox."""

from collections import Counter
from typing import Any

from headrace.common.messages import Attachment
from headrace.common.values import unpack
from headrace.store import listings
from headrace.store.chats import (
    IS_GROUP,
    ChatMessageRow,
    HandoverRow,
    HandoverStatus,
    OutboxRow,
    OutboxState,
    Sender,
)
from headrace.store.database import Database, Statement

_WITHOUT_FILES = f"{', '.join(f'm.{name}' for name in ChatMessageRow._fields[:-1])}, NULL"
_OUTBOX = ", ".join(f"o.{name}" for name in OutboxRow._fields)
_IS_UNSENT = "state IN ('queued', 'sending')"
_PAGE = 200
MessageWithState = tuple[ChatMessageRow, OutboxRow | None]
"""A message without its files, and its row in the outbox if it has not been sent."""


async def messages(
    database: Database, chat: str, limit: int, *, customer: str | None = None, before: int | None = None
) -> list[MessageWithState]:
    """A page of a chat's messages, newest first."""
    return await _page(database, {"m.chat = ?": chat, "m.customer || '' = ?": customer}, before, limit)


async def ids_since(database: Database, channel: str, first: int) -> list[tuple[Any, ...]]:
    """The id and chat of each of a channel's messages from this id on, oldest first."""
    sql = "SELECT id, chat FROM chat_messages WHERE id >= ? AND channel = ? ORDER BY id"
    return await database.fetch(sql, (first, channel), slow=True)


async def files_of(database: Database, message_id: int, *, chat: str | None = None) -> list[Attachment]:
    """Empty if there is no such message in the chat. They may be large, so they are not read on the event loop."""
    sql = "SELECT files FROM chat_messages WHERE id = ? AND files IS NOT NULL AND chat = COALESCE(?, chat)"
    rows = await database.fetch(sql, (message_id, chat), slow=True)
    return unpack(rows[0][0]) if rows else []


async def has_several_customers(database: Database, chat: str) -> bool:
    sql = "SELECT DISTINCT customer || '' FROM chat_messages WHERE chat = ? LIMIT 2"
    return len(await database.fetch(sql, (chat,), slow=True)) > 1


async def outbox(
    database: Database, state: OutboxState, limit: int, *, before: int | None = None
) -> list[MessageWithState]:
    """A page of the messages in this state, newest first."""
    return await _page(database, {"m.id IN (SELECT id FROM outbox WHERE state = ?)": state}, before, limit)


async def latest_from(database: Database, *, chat: str) -> ChatMessageRow | None:
    """The latest message that a customer wrote in a chat, without its files."""
    found = await _page(database, {"m.chat = ?": chat, "m.sender = ?": "customer"}, None, 1)
    return found[0][0] if found else None


async def latest_in_private(database: Database, customer: str, channel: str | None) -> ChatMessageRow | None:
    """The latest message that a customer wrote outside any group, without its files."""
    conditions, before = (
        {"m.customer = ?": customer, "m.channel = ?": channel, "m.sender = ?": "customer"},
        None,
    )
    while page := await _page(database, conditions, before, _PAGE if before else 1):
        for row, _ in page:
            if not (row.address and unpack(row.address).get(IS_GROUP)):
                return row
        before = page[-1][0].id
    return None


async def latest_to(database: Database, chat: str, customer: str, *, before: int) -> ChatMessageRow | None:
    """The latest message that was written to a customer in a chat, without its files."""
    conditions = {"m.chat = ?": chat, "m.customer || '' = ?": customer, "m.sender <> ?": "customer"}
    found = await _page(database, conditions, before, 1)
    return found[0][0] if found else None


async def next_unsent(database: Database, chat: str) -> OutboxRow | None:
    sql = f"SELECT {_OUTBOX} FROM outbox o WHERE {_IS_UNSENT} AND chat = ? ORDER BY id LIMIT 1"
    return next((OutboxRow(*row) for row in await database.fetch(sql, (chat,))), None)


async def address_of(database: Database, message_id: int) -> Any:
    rows = await database.fetch("SELECT address FROM chat_messages WHERE id = ?", (message_id,))
    return unpack(rows[0][0]) if rows else None


async def chats_with_unsent(database: Database) -> list[tuple[Any, ...]]:
    """The channel and id of each chat that has something to send, the one that has waited longest first."""
    sql = f"SELECT channel, chat FROM outbox WHERE {_IS_UNSENT} GROUP BY channel, chat ORDER BY MIN(id)"
    return await database.fetch(sql, slow=True)


async def count_outbox(database: Database) -> Counter[tuple[str, OutboxState]]:
    """By channel and state."""
    rows = await database.fetch("SELECT channel, state, COUNT(*) FROM outbox GROUP BY 1, 2", slow=True)
    return Counter({(channel, state): count for channel, state, count in rows})


async def handovers(
    database: Database,
    limit: int,
    *,
    id: int | None = None,
    status: HandoverStatus | None = None,
    before: int | None = None,
) -> list[tuple[HandoverRow, str | None, Sender | None]]:
    """A page of hand-overs, newest first, each with the channel and the sender of its chat's latest message."""
    select = f"""
        SELECT {", ".join(f"h.{name}" for name in HandoverRow._fields)}, m.channel, m.sender
        FROM handovers h LEFT JOIN chat_messages m ON m.id = (
            SELECT id FROM chat_messages WHERE chat = h.chat AND customer || '' = h.customer ORDER BY id DESC LIMIT 1
        )
    """
    conditions = {"h.id = ?": id, "h.status = ?": status, "h.id < ?": before}
    rows = await listings.page(database, select, conditions, limit, "h.id DESC")
    return [(HandoverRow(*row), channel, sender) for *row, channel, sender in rows]


def removal_of(chat: str, customer: str) -> list[Statement]:
    """The statements that remove one customer's part of a chat."""
    tables = ("outbox", "chat_messages")
    return [(f"DELETE FROM {table} WHERE chat = ? AND customer = ?", (chat, customer)) for table in tables]


async def _page(
    database: Database, conditions: dict[str, Any], before: int | None, limit: int
) -> list[MessageWithState]:
    given = {sql: value for sql, value in (conditions | {"m.id < ?": before}).items() if value is not None}
    sql = f"""
        SELECT {_WITHOUT_FILES}, {_OUTBOX} FROM chat_messages m LEFT JOIN outbox o ON o.id = m.id
        WHERE {" AND ".join(given)} ORDER BY m.id DESC LIMIT ?
    """
    width = len(ChatMessageRow._fields)
    return [
        (ChatMessageRow(*row[:width]), OutboxRow(*row[width:]) if row[width] else None)
        for row in await database.fetch(sql, [*given.values(), limit], slow=limit > 1)
    ]
