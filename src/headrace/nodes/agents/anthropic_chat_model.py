from pydantic import Field

from headrace.nodes.agents.chat_model import Chat, ChatSettings


class AnthropicSettings(ChatSettings):
    model: str = Field(json_schema_extra={"format": "model", "provider": "anthropic"})
    """Such as `claude-sonnet-4.5`."""


class AnthropicChatModel(Chat[AnthropicSettings]):
    """Asks a Claude model once. Attached to an agent, it chooses that agent's model."""

    type_name = "anthropicChatModel"
    provider = "anthropic"
