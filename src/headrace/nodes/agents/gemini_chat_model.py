from dataclasses import replace
from typing import Literal

from pydantic import Field

from headrace.common.messages import ModelChoice
from headrace.nodes.agents.chat_model import Chat, ChatSettings


class GeminiSettings(ChatSettings):
    model: str = Field(json_schema_extra={"format": "model", "provider": "gemini"})
    """Such as `gemini-2.5-pro`."""
    safety_settings: Literal["default", "strict", "permissive"] = "default"
    """How readily Gemini blocks harmful content."""


class GeminiChatModel(Chat[GeminiSettings]):
    """Asks a Gemini model once. Attached to an agent, it chooses that agent's model."""

    type_name = "geminiChatModel"
    provider = "gemini"

    def own_choice(self) -> ModelChoice:
        return replace(super().own_choice(), safety=self.settings.safety_settings)
