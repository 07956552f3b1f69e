"""A provider for which pydantic-ai builds the SDK's client itself, from a key and an address."""

from functools import cached_property
from typing import Any

from pydantic_ai.messages import FileUrl, ImageUrl
from pydantic_ai.models import Model, infer_model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.providers import Provider, infer_provider_class

from headrace.common.messages import Request
from headrace.llm.providers.client import Client


class OwnSdkClient(Client):
    models_path = "/v1/models"
    # Mistral refuses a system message after a reply or a tool's result.
    profile_overrides = ModelProfile(supports_inline_system_prompts=False)

    @cached_property
    def provider(self) -> Provider[Any]:
        provider_class: Any = infer_provider_class(self.endpoint.kind)
        provider: Provider[Any] = provider_class(
            api_key=self.endpoint.key, base_url=self.endpoint.address, http_client=self.http
        )
        return provider

    def new_model(self, model_id: str) -> Model:
        return infer_model(f"{self.endpoint.kind}:{model_id}", lambda _: self.provider)

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return {"max_retries": 0}

    def has_json_mode_with_tools(self, model: Model) -> bool:
        return False

    def downloads_link(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl)
