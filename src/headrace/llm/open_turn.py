"""A turn that has called tools and has not ended. Its conversation keeps it, so that later turns know what was done."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.common.errors import HeadraceError
from headrace.engine.conversation import Conversation
from headrace.llm.agent_loop import AgentLoop


@contextmanager
def keeping_calls(agent_loop: AgentLoop, conversation: Conversation) -> Iterator[None]:
    """Keep the turn while it is parked, and for good if it fails. When it goes on, it is taken out."""
    step = agent_loop.step

    def withdraw() -> None:
        if (kept := step.recorded("partial")) and kept.data is not None:
            conversation.remove(kept.data)
            step.record("partial", None)

    def keep(error: HeadraceError | None = None) -> None:
        withdraw()
        if messages := agent_loop.closed(error):
            step.record("partial", conversation.append(messages))

    withdraw()
    step.conversation, agent_loop.after_calls = conversation, withdraw
    try:
        with step.before_parking(keep):
            yield
    except HeadraceError as error:
        keep(error)
        raise
    withdraw()
