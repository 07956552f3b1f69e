"""Finds an agent's history, and locks it for one step at a time."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from headrace.engine.conversation import Conversation
from headrace.flow.node import AnyNode
from headrace.store.rows import ConversationKey

if TYPE_CHECKING:
    from headrace.engine.step import Step


def identify(step: "Step", memory: AnyNode) -> str:
    """The id that a memory node names for its agent's step."""
    run = step.run
    session = run.session.id if run.has_named_session else None
    id: str = memory.history_id(step, run.trigger.default_history(session, run.verified_customer))
    # The id may not have been known at the start. A batch over many histories belongs to none of their owners.
    if (memory is run.trigger.memory or run.history is None) and not step.frame.item:
        run.history = id
        run.named_customer = run.named_customer if run.has_named_session else id
    return id


@asynccontextmanager
async def locked(step: "Step", memory: AnyNode, id: str) -> AsyncIterator[Conversation]:
    run = step.run
    key = ConversationKey(run.verified_customer or id, memory.flow.identity, "history", id)
    history = Conversation(step.engine, key, author=None if run.customer == key.customer else run.customer)
    async with step.lock(*key):
        await history.load()
        history.admit(run)
        yield history
