from pydantic import Field

from headrace.config.models import ModelNames
from headrace.nodes.agents.chat_model import Chat, ChatSettings


class AnthropicSettings(ChatSettings):
    model: ModelNames = Field(json_schema_extra={"format": "model", "provider": "anthropic"})
    """Such as `claude-sonnet-5-5`, or a list to try in order."""


class AnthropicChatModel(Chat[AnthropicSettings]):
    """Asks a Claude model once. Attached to an agent, it chooses that agent's model."""

    type_name = "anthropicChatModel"
    provider = "anthropic"
