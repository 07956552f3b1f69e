from pydantic import Field

from headrace.config.models import ModelNames
from headrace.nodes.agents.chat_model import Chat, ChatSettings


class OpenAiSettings(ChatSettings):
    model: ModelNames = Field(json_schema_extra={"format": "model", "provider": "openai"})
    """Such as `gpt-5.6-terra`, or a list to try in order."""


class OpenAiChatModel(Chat[OpenAiSettings]):
    """Asks an OpenAI model once. Attached to an agent, it chooses that agent's model."""

    type_name = "openaiChatModel"
    provider = "openai"
