"""What all clients on OpenAI's SDK share, and OpenAI and Azure over the Responses API."""

from functools import cached_property
from typing import Any

from openai import omit
from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
from pydantic_ai.messages import FileUrl
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer
from pydantic_ai.providers import Provider, infer_provider_class

from headrace.common.messages import Request
from headrace.llm.providers.caching import CachePlan
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.openai_sdk import OpenAISdk
from headrace.llm.providers.schemas import CachesToolSchemas
from headrace.llm.providers.transport import Transport


class _ResponsesModel(CachesToolSchemas, OpenAIResponsesModel):
    pass


class OpenAIClient(Client):
    media_types = (*Client.media_types, "audio/", "application/vnd.", "application/msword", "application/rtf")

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        headers: dict[str, Any] = dict.fromkeys(self.foreign_headers("openai"), omit)
        # Given no key, the library would send OPENAI_API_KEY to whichever server this is.
        self.sdk = OpenAISdk(
            api_key=endpoint.key or "none",
            base_url=endpoint.address,
            default_headers=headers | {"Authorization": f"Bearer {endpoint.key}"},
            http_client=self.http,
            max_retries=0,
        )
        if endpoint.provider != "openai":
            self.sdk.organization = self.sdk.project = None

    @cached_property
    def provider(self) -> Provider[Any]:
        return self.named_provider()

    def named_provider(self) -> Provider[Any]:
        provider_class: Any = infer_provider_class(self.endpoint.kind)
        provider: Provider[Any] = provider_class(openai_client=self.sdk)
        return provider

    def embedding_model(self, model_id: str) -> OpenAIEmbeddingModel:
        settings: Any = self.extras(None)
        settings.pop("extra_body", None)
        return OpenAIEmbeddingModel(model_id, provider=self.provider, settings=settings)

    def extras(self, request: Request | None) -> dict[str, Any]:
        extras = super().extras(request)
        if not self.endpoint.key:
            extras["extra_headers"] = {"Authorization": omit} | extras.get("extra_headers", {})
        return extras

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        effort = request.choice.reasoning_effort
        # The library drops the effort for a name that it does not know, such as a deployment's.
        is_unknown = effort and not model.profile.get("supports_thinking")
        return {"openai_reasoning_effort": effort} if is_unknown else {}

    def cache_settings(self, model: Model, plan: CachePlan) -> dict[str, Any]:
        if model.profile.get("openai_supports_prompt_cache_breakpoints"):
            # These models write the whole request, unless they are told to write only up to its breakpoints.
            mode = "implicit" if plan.messages else "explicit"
            return {
                "openai_prompt_cache_options": {"mode": mode},
                "openai_cache_instructions": plan.instructions,
            }
        return super().cache_settings(model, plan)

    def takes_temperature(self, model: Model) -> bool:
        return not model.profile.get("thinking_enabled_by_default")

    def has_optional_fields(self, model: Model) -> bool:
        transformer = model.profile.get("json_schema_transformer")
        return not (transformer and issubclass(transformer, OpenAIJsonSchemaTransformer))


class ResponsesClient(OpenAIClient):
    # An Azure deployment's name need not show the model, and all that serve this API have these.
    profile_overrides = ModelProfile(supports_json_schema_output=True, supports_json_object_output=True)

    def new_model(self, model_id: str) -> Model:
        return _ResponsesModel(model_id, provider=self.provider)

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return super().provider_settings(model, request) | {"openai_store": False}

    def downloads_link(self, link: FileUrl) -> bool:
        return True
