"""OpenAI and Azure over the Responses API; compatible servers and the local model over Chat Completions."""

from typing import Any

from openai import AsyncOpenAI
from pydantic_ai.messages import FileUrl, ImageUrl
from pydantic_ai.models import Model
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from headrace.llm.messages import Request
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.transport import Transport


class _OpenAIClient(Client):
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        # Given no key, the library would send OPENAI_API_KEY to whichever server this is.
        sdk = AsyncOpenAI(
            api_key=endpoint.key or "none", base_url=endpoint.address, http_client=self.http, max_retries=0
        )
        if endpoint.provider != "openai":
            sdk.organization = sdk.project = None
        self.provider = OpenAIProvider(openai_client=sdk)

    def takes_temperature(self, model: Model) -> bool:
        profile = model.profile
        return not (profile.get("openai_supports_reasoning") and profile.get("thinking_enabled_by_default"))

    async def model_ids(self) -> list[str]:
        key = self.endpoint.key
        page = await self.get("/models", {"Authorization": f"Bearer {key}"} if key else {})
        return [model["id"] for model in page["data"] or ()]


class ResponsesClient(_OpenAIClient):
    def new_model(self, model_id: str) -> Model:
        return OpenAIResponsesModel(model_id, provider=self.provider, profile={"deprecation": None})

    def own_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return {"openai_store": False}

    def fetches(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl) or link.media_type == "application/pdf"


class AzureClient(ResponsesClient):
    pass


class ChatClient(_OpenAIClient):
    def new_model(self, model_id: str) -> Model:
        profile = OpenAIModelProfile(
            deprecation=None,
            json_schema_transformer=None,
            supports_inline_system_prompts=False,
            openai_chat_supports_multiple_system_messages=False,
            openai_chat_supports_max_completion_tokens=model_id.startswith(("gpt-", "o3", "o4")),
        )
        return OpenAIChatModel(model_id, provider=self.provider, profile=profile)

    def own_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return {}

    def fetches(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl)


class LocalClient(ChatClient):
    temperature = 0.0
