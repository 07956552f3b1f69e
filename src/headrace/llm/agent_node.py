"""The base class and settings of the nodes whose model may call tools."""

from collections.abc import Awaitable
from typing import TypeVar

from pydantic import Field

from headrace.common.messages import Reply
from headrace.flow.checks import Check
from headrace.llm.agent_loop import AgentLoop
from headrace.llm.model_node import ModelNode, ModelSettings


class AgentSettings(ModelSettings):
    max_iterations: int = Field(default=50, ge=1, le=1000)
    """The most model calls in one turn. If the model still calls tools then, the node fails."""
    max_repeats: int = Field(default=3, ge=1, le=1000)
    """How many times the model may repeat a call while no result is new. Then the node fails."""
    tools: list[str] = Field(default_factory=list)
    """Python tools by name. Attach a tool node instead to pin arguments or add an approval."""


S = TypeVar("S", bound=AgentSettings, covariant=True)


class AgentNode(ModelNode[S]):
    def check(self, check: Check) -> None:
        super().check(check)
        for name in self.settings.tools:
            if tool := check.tool(self, "tools", name):
                check.gate(self, "tools", tool.policy.approval)

    def run_loop(self, agent_loop: AgentLoop, first_reply: Reply | None = None) -> Awaitable[Reply]:
        settings = self.settings
        return agent_loop.run(settings.max_iterations, first_reply, max_repeats=settings.max_repeats)
