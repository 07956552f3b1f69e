from functools import cached_property
from typing import Any

from headrace.engine.step import Step
from headrace.llm.agent_loop import AgentLoop
from headrace.llm.agent_node import AgentNode, AgentSettings
from headrace.llm.bound_tools import bind_tools
from headrace.llm.partial_turn import saving_partial_turn
from headrace.nodes.agents.customer_memory import add_customer_memory
from headrace.nodes.agents.simple_memory import SimpleMemory
from headrace.nodes.knowledge.shared.grounding import cite, ground


class AiAgent(AgentNode[AgentSettings]):
    """Answers a prompt with a model, which may call the attached tools and remember earlier turns."""

    type_name = "aiAgent"
    category = "Agents"
    handles = ("memory", "model", "tool", "knowledge")
    attaches_as = "tool"
    takes_history = True
    output_fields = (
        "response",
        "iterations",
        "reasoning",
        "usage",
        "model",
        "stop_reason",
        "data",
        "citations",
    )

    @cached_property
    def memory(self) -> SimpleMemory | None:
        return next(
            (node for node in self.attached.get("memory", ()) if isinstance(node, SimpleMemory)), None
        )

    async def run(self, step: Step) -> Any:
        agent_loop = self.agent_loop(step)
        agent_loop.tools = await bind_tools(step, self.settings.tools)
        if self.memory is None:
            step.conversation = step.session
            return await self._answer(step, agent_loop)
        async with step.history(self.memory) as history:
            await self.memory.load(agent_loop, history)
            with saving_partial_turn(agent_loop, history):
                output = await self._answer(step, agent_loop)
            history.append(agent_loop.messages)
        return output

    async def _answer(self, step: Step, agent_loop: AgentLoop) -> dict[str, Any]:
        await add_customer_memory(agent_loop)
        await ground(agent_loop)
        reply, cited = cite(agent_loop, await self.run_loop(agent_loop))
        self.answer(step, reply, **cited)
        return (
            self.output(agent_loop, reply)
            | cited
            | {
                "iterations": len(agent_loop.replies),
                "reasoning": agent_loop.reasoning,
            }
        )
