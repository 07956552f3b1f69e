from pydantic import Field

from headrace.nodes.agents.chat_model import Chat, ChatSettings


class OpenAiSettings(ChatSettings):
    model: str = Field(json_schema_extra={"format": "model", "provider": "openai"})
    """Such as `gpt-5.2`."""


class OpenAiChatModel(Chat[OpenAiSettings]):
    """Asks an OpenAI model once. Attached to an agent, it chooses that agent's model."""

    type_name = "openaiChatModel"
    provider = "openai"
