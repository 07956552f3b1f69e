"""Providers and servers that imitate OpenAI's API, and the local model."""

import re
from functools import cached_property
from typing import Any, ClassVar

from pydantic_ai.messages import FileUrl, ImageUrl
from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.profiles import ModelProfile, merge_profile
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer, OpenAIModelProfile
from pydantic_ai.providers import Provider, infer_provider_class
from pydantic_ai.providers.openai import OpenAIProvider
from pydantic_ai.providers.openai_compatible import OpenAICompatibleProvider

from headrace.llm.providers.caching import CachePlan
from headrace.llm.providers.openai import OpenAIClient
from headrace.llm.providers.schemas import CachesToolSchemas

# A compatible server does not say whether a model reasons, so that is guessed from the model's name.
_REASONING_MODEL = re.compile(
    r"reason|think|qwq|qwen3(?!.*(coder|instruct))|magistral|gpt-(oss|[5-9])|gemini-(2\.5|[3-9])|\b(r1|o\d)\b",
    re.IGNORECASE,
)
_GPT = re.compile(r"(openai/)?(gpt-\d|o\d)")
_HOSTED_DEEPSEEK = re.compile(r"deepseek-(chat|reasoner|flash|v\d+-(pro|flash))$")
_VENDORS = {
    "claude": "anthropic",
    "gemini": "google",
    "grok": "x-ai",
    "kimi": "moonshotai",
    "mistral": "mistral",
    "glm": "z-ai",
}
_CAUTIOUS = OpenAIModelProfile(
    supports_inline_system_prompts=False,
    openai_chat_supports_multiple_system_messages=False,
    openai_chat_supports_max_completion_tokens=False,
)
"""Only what most servers and chat templates support."""


class _ChatModel(CachesToolSchemas, OpenAIChatModel):
    pass


class CompatibleClient(OpenAIClient):
    """Any server. The model's name chooses the profile."""

    profile_overrides: ClassVar[ModelProfile] = OpenAIModelProfile(
        openai_chat_streaming_requires_finish_reason=True
    )

    @cached_property
    def provider(self) -> Provider[Any]:
        # Under OpenAI's name, a model's price is found by the model's name alone.
        return OpenAICompatibleProvider("openai", openai_client=self.sdk, profile=self.profile_of)

    def new_model(self, model_id: str) -> Model:
        return _ChatModel(model_id, provider=self.provider)

    def profile_of(self, model_id: str) -> ModelProfile | None:
        if _HOSTED_DEEPSEEK.match(model_id):
            return infer_provider_class("deepseek").model_profile(model_id)
        vendor = _VENDORS.get(model_id.partition("-")[0])
        family = OpenAICompatibleProvider.model_profile(f"{vendor}/{model_id}" if vendor else model_id) or {}
        if _GPT.match(model_id):
            return family
        if (
            family.get("json_schema_transformer") is OpenAIJsonSchemaTransformer
        ):  # Its strict mode is OpenAI's own.
            family = merge_profile(family, ModelProfile(json_schema_transformer=None))
        return merge_profile(family, _CAUTIOUS)

    def adjust_profile(self, model: Model) -> None:
        super().adjust_profile(model)
        profile: Any = model.profile
        if "claude" in model.model_name and not profile.get("supports_cache"):  # See `mark_for_claude`.
            profile["supports_cache"] = profile["openai_supports_prompt_cache_breakpoints"] = True
            profile["openai_chat_supports_multiple_system_messages"] = True
            self._gateways_to_claude.add(model.model_name)

    @cached_property
    def _gateways_to_claude(self) -> set[str]:
        return set()

    def cache_settings(self, model: Model, plan: CachePlan) -> dict[str, Any]:
        if model.model_name in self._gateways_to_claude:
            return {"openai_cache_instructions": plan.instructions}
        return super().cache_settings(model, plan)

    def marks_last_message(self, model: Model) -> bool:
        return model.model_name in self._gateways_to_claude

    def has_prompt_cache(self, model: Model) -> bool:
        # Other servers get no moved context, because many chat templates allow system text only at the start.
        profile = model.profile
        return bool(profile.get("supports_cache") or profile.get("openai_supports_prompt_cache_breakpoints"))

    def has_json_mode_with_tools(self, model: Model) -> bool:
        # A server that constrains the text to a grammar leaves the model no way to write a tool call.
        return False

    def reasons(self, model: Model) -> bool:
        return super().reasons(model) or _REASONING_MODEL.search(model.model_name) is not None

    def downloads_link(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl)


class NamedClient(CompatibleClient):
    """A provider that pydantic-ai has under the kind's name. The library chooses the API and the profile."""

    @cached_property
    def provider(self) -> Provider[Any]:
        return self.named_provider()

    def new_model(self, model_id: str) -> Model:
        return infer_model(f"{self.endpoint.kind}:{model_id}", lambda _: self.provider)


class VendorClient(CompatibleClient):
    """The compatible API of a model's maker, whose own SDK cannot be installed beside Headrace's other libraries."""

    @cached_property
    def provider(self) -> Provider[Any]:
        return OpenAICompatibleProvider(self.endpoint.kind, openai_client=self.sdk, profile=self.profile_of)

    def profile_of(self, model_id: str) -> ModelProfile | None:
        return super().profile_of(f"{self.endpoint.kind}/{model_id}")


class LocalClient(CompatibleClient):
    temperature = 0.0  # A very small model becomes incoherent when it samples.
    always_streams = True  # The model's process notices a cancelled call only when it writes to the stream.
    media_types = ()

    def profile_of(self, model_id: str) -> ModelProfile | None:
        plain = ModelProfile(json_schema_transformer=None)
        return merge_profile(OpenAIProvider.model_profile(model_id), _CAUTIOUS, plain)

    def downloads_link(self, link: FileUrl) -> bool:
        return False
