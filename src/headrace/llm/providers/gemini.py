"""Google's Gemini API, and Gemini on Vertex AI."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from google.auth.exceptions import GoogleAuthError
from pydantic_ai.embeddings.google import GoogleEmbeddingModel
from pydantic_ai.messages import FileUrl
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers import Provider
from pydantic_ai.providers.google import GoogleProvider
from pydantic_ai.providers.google_cloud import GoogleCloudProvider

from headrace.common.errors import HeadraceError
from headrace.common.messages import Reply, Request
from headrace.common.provider_kinds import KINDS
from headrace.llm.providers.call import Call
from headrace.llm.providers.client import Client
from headrace.llm.providers.schemas import CachesToolSchemas

_THRESHOLDS = {"strict": "BLOCK_LOW_AND_ABOVE", "permissive": "BLOCK_NONE"}
_HARMS = ("HARASSMENT", "HATE_SPEECH", "SEXUALLY_EXPLICIT", "DANGEROUS_CONTENT")


class _Model(CachesToolSchemas, GoogleModel):
    pass


class GeminiClient(Client):
    media_types = (*Client.media_types, "audio/", "video/")

    @cached_property
    def provider(self) -> Provider[Any]:
        endpoint = self.endpoint
        return GoogleProvider(api_key=endpoint.key or "", base_url=endpoint.address, http_client=self.http)

    def new_model(self, model_id: str) -> Model:
        return _Model(model_id, provider=self.provider)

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
        headers = self.endpoint.headers | {"x-goog-api-key": self.endpoint.key or ""}
        pages = [await self.get("/v1beta/models", headers, pageSize="1000")]
        while token := pages[-1].get("nextPageToken"):
            pages.append(await self.get("/v1beta/models", headers, pageSize="1000", pageToken=token))
        return [
            model["name"].removeprefix("models/")
            for page in pages
            for model in page["models"]
            if "generateContent" in model.get("supportedGenerationMethods", ["generateContent"])
        ]


class VertexClient(GeminiClient):
    """With an API key, or else with the machine's Application Default Credentials."""

    models_path = None

    @cached_property
    def provider(self) -> Provider[Any]:
        endpoint = self.endpoint
        if endpoint.key:
            return GoogleCloudProvider(api_key=endpoint.key, base_url=endpoint.address, http_client=self.http)
        with self._explaining_credentials():
            return GoogleCloudProvider(
                project=endpoint.project,
                location=endpoint.region or "global",
                # Each region has its own address, which the SDK knows.
                base_url=None if endpoint.address == KINDS["vertex"].address else endpoint.address,
                http_client=self.http,
            )

    async def complete(self, model_id: str, call: Call) -> Reply:
        with self._explaining_credentials():
            return await super().complete(model_id, call)

    def downloads_link(self, link: FileUrl) -> bool:
        return False

    @contextmanager
    def _explaining_credentials(self) -> Iterator[None]:
        try:
            yield
        except GoogleAuthError as error:
            name = self.endpoint.provider
            remedy = f'Run "headrace keys set {name}", or set GOOGLE_APPLICATION_CREDENTIALS.'
            message = f'The provider "{name}" has no usable credentials ({error!s:.300}). {remedy}'
            raise HeadraceError("model_config", message) from None
