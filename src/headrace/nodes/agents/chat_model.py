from dataclasses import replace
from typing import Any, Literal, TypeVar

from headrace.common.messages import ModelChoice
from headrace.engine.step import Step
from headrace.llm.model_node import ModelNode, ModelSettings

_TRIES_FOR_VALID_JSON = 2


class ChatSettings(ModelSettings):
    response_format: Literal["text", "json_object"] = "text"
    """With `json_object`, the reply must be JSON, and comes parsed as `data`."""


S = TypeVar("S", bound=ChatSettings, covariant=True)


class Chat(ModelNode[S]):
    category = "Models"
    attaches_as = "model"
    output_fields = ("response", "model", "usage", "stop_reason", "data")

    def own_choice(self) -> ModelChoice:
        return replace(super().own_choice(), response_format=self.settings.response_format)

    async def run(self, step: Step) -> Any:
        agent_loop = self.agent_loop(step)
        reply = await agent_loop.run(_TRIES_FOR_VALID_JSON)
        self.answer(step, reply)
        return self.output(agent_loop, reply)


class ChatModel(Chat[ChatSettings]):
    """Asks any provider's model once. Attached to an agent, it chooses that agent's model."""

    type_name = "chatModel"
