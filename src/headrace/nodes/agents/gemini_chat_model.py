from dataclasses import replace
from typing import Literal

from pydantic import Field

from headrace.common.messages import ModelChoice
from headrace.config.models import ModelNames
from headrace.nodes.agents.chat_model import Chat, ChatSettings


class GeminiSettings(ChatSettings):
    model: ModelNames = Field(json_schema_extra={"format": "model", "provider": "gemini"})
    """Such as `gemini-3.8-flash`, or a list to try in order."""
    safety_settings: Literal["default", "strict", "permissive"] = "default"
    """How readily Gemini blocks harmful content."""


class GeminiChatModel(Chat[GeminiSettings]):
    """Asks a Gemini model once. Attached to an agent, it chooses that agent's model."""

    type_name = "geminiChatModel"
    provider = "gemini"

    def own_choice(self) -> ModelChoice:
        return replace(super().own_choice(), safety=self.settings.safety_settings)
