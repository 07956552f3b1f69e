from functools import cached_property
from typing import Any

from headrace.engine.step import Step
from headrace.llm.dialogue import Dialogue
from headrace.llm.offers import offers_for
from headrace.llm.open_turn import keeping_calls
from headrace.llm.tool_user import AgentSettings, ToolUser
from headrace.nodes.simple_memory import SimpleMemory


class AiAgent(ToolUser[AgentSettings]):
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

    async def run(self, step: Step) -> Any:
        dialogue = self.dialogue(step)
        dialogue.offers = await offers_for(step, self.settings.tools)
        if self.memory is None:
            step.conversation = step.session
            return await self._answer(step, dialogue)
        async with step.history(self.memory) as history:
            await dialogue.load_past(history, self.memory.settings.max_history_length, self.memory.window)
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
