from typing import Literal

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.engine.conversation import Conversation
from headrace.engine.trigger import Trigger
from headrace.flow.checks import Check
from headrace.flow.graph import reach
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.llm.agent_loop import AgentLoop
from headrace.llm.history_window import HISTORY_LENGTH
from headrace.llm.summaries import load_with_summary
from headrace.script.scope import Scope
from headrace.script.templates import Identifier


class MemorySettings(NodeSettings):
    session_id: Identifier | None = None
    """Each id has its own history. Defaults to the run's session id if it was given one, else `default`."""
    memory_type: Literal["buffer", "window", "summary"] = "buffer"
    """`buffer` sends the model the history up to `maxHistoryLength`, `window` only the latest turns, and `summary`
    those with a summary of the rest.
    """
    window_size: int = Field(default=10, ge=1, le=1_000_000)
    """How many turns a window holds. A turn is a message, its tool calls and its answer."""
    max_history_length: int = Field(default=HISTORY_LENGTH, ge=1)
    """The most characters of history that are sent. Beyond that, the oldest turns are left out, but stay stored."""


class SimpleMemory(Node[MemorySettings]):
    """Gives the agent that it is attached to a history, which survives restarts."""

    type_name = "simpleMemory"
    category = "Agents"
    attaches_as = "memory"
    keeps_history = True
    handles = ("model",)
    takes_input = needs_singleton = False
    ports = ()

    def check(self, check: Check) -> None:
        if self.settings.session_id:
            return
        for node in reach([self], lambda each: [*each.sources, *each.attached_to]):
            if isinstance(node, Trigger) and node.emits_request and not node.tells_callers_apart:
                example = f'sessionId: "{{{{{node.name}.body.user_id}}}}"'
                self.error(
                    f'all callers of "{node.name}" would share one history. Set {example}.', "sessionId"
                )
                return

    def history_id(self, scope: Scope, default: str | None) -> str:
        if self.settings.session_id:
            return self.settings.session_id.render(scope)
        if default is None:  # The node was reached by a route that `check` could not follow.
            raise HeadraceError(
                "bad_settings", f'All callers would share one history. Give "{self.name}" a sessionId.'
            )
        return default

    async def load(self, agent_loop: AgentLoop, history: Conversation) -> None:
        """Give the loop the part of the history that is sent."""
        settings = self.settings
        if settings.memory_type == "summary":
            await load_with_summary(agent_loop, history, settings.max_history_length, settings.window_size)
        else:
            window = settings.window_size if settings.memory_type == "window" else None
            await agent_loop.load_history(history, settings.max_history_length, window)
