"""Changes to messages whose sending is over: an operator's decisions, and a platform's late reports."""

from headrace.common.errors import HeadraceError
from headrace.engine import ids, operator
from headrace.engine.backend import Backend
from headrace.engine.chats import OUTBOX_TOPIC
from headrace.engine.core import Engine
from headrace.store.chats import ChatMessageRow, OutboxRow

# A command whose first argument is a list runs where the outbox is.


async def resend(engine: Backend, message_id: int) -> None:
    """Queue a failed or unknown message again."""
    await _resolve(engine, [message_id], True)


async def dismiss(engine: Backend, message_id: int) -> None:
    """Leave a failed or unknown message as it is, and take it off the list."""
    await _resolve(engine, [message_id], False)


async def report(engine: Backend, channel: str, message_id: int, failure: str | None) -> None:
    # Most reports only confirm what is known, and need no command.
    if failure or await engine.store.find(OutboxRow, message_id):
        await _report(engine, [message_id], channel, failure)


@operator.command
async def _resolve(engine: Engine, message_ids: list[int], sends_again: bool) -> None:
    [id] = message_ids
    async with engine.locks("outbox", id):
        rows = await engine.store.find(OutboxRow, id)
        if not rows and not await engine.store.find(ChatMessageRow, id):
            raise ids.not_found(ids.show(id), "message")
        if not rows or rows[0].state not in ("failed", "unknown"):
            raise HeadraceError("conflict", f"The message is {rows[0].state if rows else 'sent'}.")
        queued = rows[0]._replace(state="queued", since=engine.clock.now(), error=None)
        engine.journal.put(queued if sends_again else rows[0]._replace(state="dismissed"))
        await engine.journal.commit()
    engine.topics.send(OUTBOX_TOPIC, queued.channel, queued.chat)


@operator.command
async def _report(engine: Engine, message_ids: list[int], channel: str, failure: str | None) -> None:
    [id] = message_ids
    async with engine.locks("outbox", id):
        messages, rows = await engine.store.find(ChatMessageRow, id), await engine.store.find(OutboxRow, id)
        state = rows[0].state if rows else "sent"
        for message in messages:
            if message.channel != channel or message.sender == "customer":
                return
            if failure and state == "queued" and rows[0].part:  # The platform will report it again.
                raise HeadraceError("unavailable", "The rest of the message is being sent.", transient=True)
            if failure and state in ("sent", "unknown"):
                place = (id, channel, message.chat, message.customer, message.about)
                engine.journal.put(
                    OutboxRow(*place, engine.clock.now(), "failed", 0, engine.secrets.scrub(failure))
                )
            elif not failure and state == "unknown":
                engine.journal.delete(OutboxRow, id)
        await engine.journal.commit()
