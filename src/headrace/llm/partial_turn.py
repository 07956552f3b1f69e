"""Saves an unfinished turn's tool calls in its conversation, so that later turns know what was done."""

from collections.abc import Iterator
from contextlib import contextmanager

from headrace.common.errors import HeadraceError
from headrace.engine.conversation import Conversation
from headrace.llm.agent_loop import AgentLoop


@contextmanager
def saving_partial_turn(agent_loop: AgentLoop, conversation: Conversation) -> Iterator[None]:
    """Save the turn while the step is parked, and permanently if it fails. Remove it when the step continues."""
    step = agent_loop.step

    def withdraw() -> None:
        if (kept := step.recorded("partial")) and kept.data is not None:
            conversation.remove(kept.data)
            step.record("partial", None)

    def keep(error: HeadraceError | None = None) -> None:
        withdraw()
        if messages := agent_loop.messages_with_results(error):
            step.record("partial", conversation.append(messages))

    withdraw()
    step.conversation, agent_loop.after_calls = conversation, withdraw
    conversation.has_partial_turn = True
    try:
        with step.before_parking(keep):
            yield
    except HeadraceError as error:
        keep(error)
        raise
    finally:
        conversation.has_partial_turn = False
    withdraw()
