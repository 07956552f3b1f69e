"""The base class and settings of the nodes whose model may call tools."""

from typing import TypeVar

from pydantic import Field

from headrace.flow.checks import Check
from headrace.llm.model_node import ModelNode, ModelSettings


class AgentSettings(ModelSettings):
    max_iterations: int = Field(default=5, ge=1, le=1000)
    """The most model calls in one turn. If the model still calls tools then, the node fails."""
    tools: list[str] = Field(default_factory=list)
    """Python tools by name. Attach a tool node instead to pin arguments or add an approval."""


S = TypeVar("S", bound=AgentSettings, covariant=True)


class AgentNode(ModelNode[S]):
    def check(self, check: Check) -> None:
        super().check(check)
        for name in self.settings.tools:
            check.tool(self, "tools", name)
