"""What is said on channels, what waits to be sent there, and the chats that staff have taken over."""

from typing import Literal, NamedTuple

from headrace.store.tables import table

MIGRATION = """
    CREATE TABLE chat_messages (
        id {id}, channel TEXT NOT NULL, chat TEXT NOT NULL, customer TEXT NOT NULL, about TEXT, run {integer},
        sender TEXT NOT NULL, address {blob}, content {blob} NOT NULL, files {blob}
    );
    CREATE INDEX chat_messages_by_chat ON chat_messages (chat, id);
    CREATE INDEX chat_messages_by_customer ON chat_messages (customer, id);
    CREATE INDEX chat_messages_by_subject ON chat_messages (about) WHERE about IS NOT NULL;
    CREATE TABLE outbox (
        id {id}, channel TEXT NOT NULL, chat TEXT NOT NULL, customer TEXT NOT NULL, about TEXT,
        since {real} NOT NULL, state TEXT NOT NULL, part {integer} NOT NULL, error TEXT
    );
    CREATE INDEX outbox_by_state ON outbox (state, chat, id);
    CREATE TABLE handovers (
        id {id}, run {integer} NOT NULL, step TEXT NOT NULL, flow TEXT NOT NULL, node TEXT NOT NULL,
        chat TEXT NOT NULL, customer TEXT, status TEXT NOT NULL, expires_at {real}, details {blob} NOT NULL
    );
    CREATE INDEX handovers_by_status ON handovers (status, id);
    CREATE INDEX handovers_by_run ON handovers (run)
"""
Sender = Literal["customer", "agent", "staff"]
OutboxState = Literal["queued", "sending", "failed", "unknown", "dismissed"]
HandoverStatus = Literal["open", "returned", "expired", "withdrawn"]
IS_GROUP = "isGroup"
"""Set in the address of a chat that others can read too."""


@table("chat_messages", customer=("customer", "about"), packed=("address", "content", "files"))
class ChatMessageRow(NamedTuple):
    """A message as the customer saw it. A model sees the conversation's turns instead."""

    id: int
    channel: str
    chat: str
    """The id of the chat's session. In a group, several customers have the same one."""
    customer: str
    about: str | None
    """The customer whose run sent it, if it went to someone else, such as staff."""
    run: int | None
    sender: Sender
    address: bytes | None
    """Where the channel sends it, or its answer. None if the customer's browser reads it from here."""
    content: bytes
    files: bytes | None


@table("outbox", customer=("customer", "about"))
class OutboxRow(NamedTuple):
    """The state of a message that has not been sent. It is removed once the message has been."""

    id: int
    channel: str
    chat: str
    customer: str
    about: str | None
    since: float
    """When its cause happened. If that was before a backup was restored, it may have been sent already."""
    state: OutboxState = "queued"
    part: int = 0
    """The part that is sent next, of a message that the channel splits."""
    error: str | None = None


@table("handovers", run="run", customer=("customer",), expires_with_run=True, packed=("details",))
class HandoverRow(NamedTuple):
    id: int
    run: int
    step: str
    """The key of its record in the run's log."""
    flow: str
    node: str
    chat: str
    customer: str | None
    status: HandoverStatus
    expires_at: float | None
    details: bytes
