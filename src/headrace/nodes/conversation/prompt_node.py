from typing import Any, Literal

from pydantic import AliasChoices, Field

from headrace.common.messages import ModelChoice
from headrace.config.settings import Settings
from headrace.engine.choices import ChoiceSettings
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.graph import Graph
from headrace.llm.agent_loop import AgentLoop
from headrace.llm.agent_node import AgentNode, AgentSettings
from headrace.llm.bound_tools import bind_tools
from headrace.llm.input_limits import HistoryLimit
from headrace.llm.instructions import conversation_loop
from headrace.llm.partial_turn import saving_partial_turn
from headrace.nodes.agents.customer_memory import add_customer_memory
from headrace.nodes.knowledge.shared.grounding import cite, ground
from headrace.script.templates import Prompt

_PROVIDERS = {"ChatOpenAI": "openai", "ChatAnthropic": "anthropic", "AzureChatOpenAI": "azure"}


class LlmProperties(Settings):
    model: str = Field(validation_alias=AliasChoices("model", "azureOpenAIApiDeploymentName"))
    temperature: float | None = Field(default=None, ge=0, le=2)
    max_tokens: int | None = Field(
        default=None, ge=1, validation_alias=AliasChoices("max_tokens", "maxTokens")
    )


class LlmConfig(Settings):
    name: Literal["ChatOpenAI", "ChatAnthropic", "AzureChatOpenAI", "ChatGoogleGenerativeAI", "ChatGemini"]
    properties: LlmProperties


class PromptSettings(ChoiceSettings, HistoryLimit, AgentSettings):
    prompt: Prompt | None = None
    """What the model should do at this point of the conversation."""
    llm_config: LlmConfig | None = None
    """Another way to write `model`, `temperature` and `maxTokens`."""


class PromptNode(AgentNode[PromptSettings]):
    """Has a model write the conversation's next message, knowing the messages and earlier nodes' output."""

    type_name = "promptNode"
    category = "Conversation"
    converses = True
    handles = ("memory", "model", "tool", "knowledge")
    output_fields = ("response", "usage", "model", "stop_reason", "data", "citations")

    def link(self, graph: Graph) -> None:
        self.is_in_messages = self.settings.send_ai_message

    def own_choice(self) -> ModelChoice:
        if (config := self.settings.llm_config) is None:
            return super().own_choice()
        given = config.properties
        return ModelChoice(
            f"{_PROVIDERS.get(config.name, 'gemini')}:{given.model}", given.temperature, given.max_tokens
        )

    def needs_no_prompt(self, check: Check) -> bool:
        return True

    async def conversation(self, step: Step, also: str | None = None) -> AgentLoop:
        task = (self.settings.system_prompt, self.settings.prompt, also)
        agent_loop = await conversation_loop(step, self.choice, *task, with_memory=also is not None)
        agent_loop.tools = await bind_tools(step, self.settings.tools)
        await add_customer_memory(agent_loop)
        await ground(agent_loop)
        return self.apply_settings(agent_loop)

    async def run(self, step: Step) -> Any:
        agent_loop = await self.conversation(step)
        step.session.keep()
        with saving_partial_turn(agent_loop, step.session):
            reply = await self.run_loop(agent_loop, (step.carried or {}).get("reply"))
        reply, cited = cite(agent_loop, reply)
        if self.speaks(step):
            step.session.append(agent_loop.messages)
            choices, citations = self.settings.render_choices(step), cited.get("citations", ())
            step.say(reply["message"]["content"], choices=choices, citations=citations)
        elif not step.is_in_branch and any(message["role"] == "tool" for message in agent_loop.messages):
            step.session.append(agent_loop.messages[:-1])
        return self.output(agent_loop, reply) | cited
