from functools import cached_property
from typing import Any

from pydantic import Field

from headrace.engine.conversation import Conversation
from headrace.engine.incoming import attachments_in
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.llm.dialogue import Dialogue
from headrace.llm.model_node import ModelNode, ModelSettings, keeping_calls
from headrace.llm.offers import offers_for
from headrace.nodes.simple_memory import SimpleMemory


class AgentSettings(ModelSettings):
    max_iterations: int = Field(default=5, ge=1, le=1000)
    """The most model calls in one turn. If the model still calls tools then, the node fails."""
    tools: list[str] = Field(default_factory=list)
    """Python tools by name. Attach a tool node instead to pin arguments or add an approval."""


class AiAgent(ModelNode[AgentSettings]):
    """Answers a prompt with a model, which may call the attached tools and remember earlier turns."""

    type_name = "aiAgent"
    category = "Agents"
    handles = ("memory", "model", "tool")
    attaches_as = "tool"
    output_fields = ("response", "iterations", "reasoning", "usage", "model", "stop_reason", "data")

    @cached_property
    def memory(self) -> SimpleMemory | None:
        return next(
            (node for node in self.attached.get("memory", ()) if isinstance(node, SimpleMemory)), None
        )

    def check(self, check: Check) -> None:
        super().check(check)
        for name in self.settings.tools:
            check.tool(self, "tools", name)

    async def run(self, step: Step) -> Any:
        dialogue = self.dialogue(step)
        dialogue.offers = await offers_for(step, self.settings.tools)
        if self.speaks(step) and (attachments := attachments_in(step.run.trigger.body(step.run.input))):
            dialogue.messages[0]["attachments"] = attachments
        if self.memory is None:
            return await self._answer(step, dialogue)
        history = dialogue.past = Conversation(
            step.engine, self.flow.id, "history", self.memory.history_id(step)
        )
        async with step.hold(*history.key):
            await history.load()
            await history.load_turns(last=self.memory.window)
            with keeping_calls(dialogue, history):
                output = await self._answer(step, dialogue)
            history.append(dialogue.messages)
        return output

    async def _answer(self, step: Step, dialogue: Dialogue) -> dict[str, Any]:
        reply = await dialogue.run(self.settings.max_iterations)
        self.answer(step, reply)
        return self.output(dialogue, reply) | {
            "iterations": len(dialogue.replies),
            "reasoning": dialogue.reasoning,
        }
