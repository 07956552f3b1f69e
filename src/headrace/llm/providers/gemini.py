"""Google's Gemini API."""

from typing import Any

from pydantic_ai.embeddings.google import GoogleEmbeddingModel
from pydantic_ai.messages import FileUrl
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from headrace.common.messages import Request
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.schemas import CachesToolSchemas
from headrace.llm.providers.transport import Transport

_THRESHOLDS = {"strict": "BLOCK_LOW_AND_ABOVE", "permissive": "BLOCK_NONE"}
_HARMS = ("HARASSMENT", "HATE_SPEECH", "SEXUALLY_EXPLICIT", "DANGEROUS_CONTENT")


class _Model(CachesToolSchemas, GoogleModel):
    pass


class GeminiClient(Client):
    media_types = (*Client.media_types, "audio/", "video/")

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        self.provider = GoogleProvider(
            api_key=endpoint.key or "", base_url=endpoint.address, http_client=self.http
        )

    def new_model(self, model_id: str) -> Model:
        return _Model(model_id, provider=self.provider, profile={"deprecation": None})

    def embedding_model(self, model_id: str) -> GoogleEmbeddingModel:
        return GoogleEmbeddingModel(model_id, provider=self.provider)

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        if threshold := _THRESHOLDS.get(request.choice.safety):
            levels = [{"category": f"HARM_CATEGORY_{harm}", "threshold": threshold} for harm in _HARMS]
            return {"google_safety_settings": levels}
        return {}

    def has_json_mode_with_tools(self, model: Model) -> bool:
        return bool(model.profile.get("google_supports_tool_combination"))

    def downloads_link(self, link: FileUrl) -> bool:
        return link.url.startswith("https://generativelanguage.googleapis.com/v1beta/files/")

    async def model_ids(self) -> list[str]:
        headers = {"x-goog-api-key": self.endpoint.key or ""}
        pages = [await self.get("/v1beta/models", headers, pageSize="1000")]
        while token := pages[-1].get("nextPageToken"):
            pages.append(await self.get("/v1beta/models", headers, pageSize="1000", pageToken=token))
        return [
            model["name"].removeprefix("models/")
            for page in pages
            for model in page["models"]
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]
