"""What a step does when it begins or ends a wait for staff: it notifies them, and tells the conversation's models."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from headrace.common import markdown
from headrace.common.messages import Message
from headrace.config.channels import Notify
from headrace.engine import chats, histories, repeats
from headrace.engine.chats import Chat
from headrace.engine.conversation import Conversation
from headrace.engine.step import Step


def recipient(step: Step, notify: Notify | None) -> list[str] | None:
    """The channel and address of those who are to be told, as plain values."""
    return [notify.channel, notify.to.render(step)] if notify else None


def notify(step: Step, recipient: list[str] | None, heading: str, summary: str) -> None:
    """Send staff a message with a link to the inbox. Opening the link decides nothing."""
    if recipient:
        url = step.engine.intake.url
        lines = (f"**{heading}**", markdown.escape(summary), url and f"<{url.rstrip('/')}/#/inbox>")
        chats.post(step.run, Chat.begun_with(*recipient), {"text": "\n\n".join(filter(None, lines))})


@asynccontextmanager
async def conversations(step: Step) -> AsyncIterator[list[Conversation]]:
    """The conversations whose next turn may come while this step waits, with the agent's history among them."""
    loaded, memory = repeats.loaded_conversations(step), step.run.trigger.memory
    has_history = any(each.key.kind == "history" for each in loaded)
    if memory and step.run.history and step.is_in_chat and not has_history:
        # The id is the run's, because its template may read the agent's `input`, which this step does not have.
        async with histories.locked(step, memory, step.run.history) as history:
            yield [*loaded, history]
    else:
        yield loaded


def tell_models(conversations: list[Conversation], text: str) -> None:
    """A model whose own tool call is waiting learns of it from that call's result instead."""
    message: Message = {"role": "system", "content": text}
    for conversation in conversations:
        if not conversation.has_partial_turn:
            conversation.append([message])
