"""Stores the messages of chats. One that goes out commits with the step that said it, and is sent afterwards."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NotRequired

from typing_extensions import TypedDict

from headrace.common.messages import Attachment
from headrace.common.values import pack, unpack
from headrace.engine import ids
from headrace.engine.clock import iso
from headrace.store.chats import ChatMessageRow, OutboxRow, Sender

if TYPE_CHECKING:
    from headrace.engine.run import Run

OUTBOX_TOPIC = "outbox"
"""Gets a channel and a chat that have something to send."""
Address = dict[str, Any]
"""Where a channel sends a message: `to`, and whatever else it needs, such as a thread."""


class Chat(NamedTuple):
    """One customer's conversation on a channel."""

    channel: str
    id: str
    customer: str
    address: Address | None
    """None if nothing is sent, because the customer's browser reads what is stored."""

    @classmethod
    def begun_with(cls, channel: str, to: str) -> "Chat":
        """The direct chat with someone who is known by their id on the channel."""
        to = to.removeprefix(f"{channel}:")
        return cls(channel, chat_id(channel, to), customer_id(channel, to), {"to": to})

    @classmethod
    def of(cls, row: ChatMessageRow) -> "Chat":
        return cls(row.channel, row.chat, row.customer, unpack(row.address) if row.address else None)


class Citation(TypedDict):
    source: str
    title: NotRequired[str | None]
    page: NotRequired[int | None]


class FileSummary(TypedDict):
    filename: str | None
    mediaType: str
    bytes: int


class Content(TypedDict):
    text: str
    """Markdown, unless a customer wrote it."""
    choices: NotRequired[list[str]]
    """To be shown as buttons."""
    citations: NotRequired[list[Citation]]
    files: NotRequired[list[FileSummary]]


class ChatMessage(Content):
    id: str
    sender: Sender
    at: str


def chat_id(channel: str, chat: str) -> str:
    """It never equals a customer's id, because a guest at a webhook can name a session that does."""
    return f"{channel}/{chat}"


def customer_id(channel: str, sender: str) -> str:
    return f"{channel}:{sender}"


def topic_of(chat: str) -> str:
    """The topic for what a browser shows of a chat. Each event is an object with a `type`."""
    return f"chat {chat}"


def post(
    run: "Run",
    chat: Chat,
    content: Content,
    files: Sequence[Attachment] = (),
    *,
    sender: Sender = "agent",
    since: float | None = None,
) -> int:
    """Store a message with the run's next commit, and have it sent after that. Returns its id.

    `since` is the earliest time at which it could have been sent, and defaults to the run's start.
    """
    engine, journal = run.engine, run.journal
    content = engine.secrets.scrub_for_log(content)
    row = _as_row(engine.ids.next(), run.id, chat, sender, content, files)
    if run.customer != chat.customer:
        row = row._replace(about=run.customer)
    journal.put(row)
    if chat.address is None:
        event = {"type": "message", "message": shown(row)}
        journal.after_commit(partial(engine.topics.send, topic_of(chat.id), event))
    else:
        since = since or (run.now() if sender == "staff" else run.arrived)
        journal.put(OutboxRow(row.id, chat.channel, chat.id, chat.customer, row.about, since))
        journal.after_commit(partial(engine.topics.send, OUTBOX_TOPIC, chat.channel, chat.id))
    return row.id


def received(run_id: int, chat: Chat, input: dict[str, Any]) -> ChatMessageRow:
    """The row of the message that started a run. It has the run's id."""
    return _as_row(run_id, run_id, chat, "customer", {"text": input["message"]}, input["attachments"])


def _as_row(
    id: int, run_id: int, chat: Chat, sender: Sender, content: Content, files: Sequence[Attachment]
) -> ChatMessageRow:
    if files:
        content = {**content, "files": [_summary(file) for file in files]}
    address, packed_files = pack(chat.address) if chat.address else None, pack(files) if files else None
    return ChatMessageRow(
        id, chat.channel, chat.id, chat.customer, None, run_id, sender, address, pack(content), packed_files
    )


def shown(row: ChatMessageRow) -> ChatMessage:
    content: Content = unpack(row.content)
    return {**content, "id": ids.show(row.id), "sender": row.sender, "at": iso(ids.time_of(row.id))}


def _summary(file: Attachment) -> FileSummary:
    return {"filename": file.get("filename"), "mediaType": file["mediaType"], "bytes": len(file["data"])}
