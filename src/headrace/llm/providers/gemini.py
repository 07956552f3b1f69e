"""Google's Gemini API."""

from base64 import b64encode
from collections.abc import Callable
from functools import cache
from typing import Any

from google.genai.types import Content, GenerateContentConfig, HttpOptions
from pydantic.alias_generators import to_camel
from pydantic_ai.messages import FileUrl
from pydantic_ai.models import Model
from pydantic_ai.models.google import GoogleModel
from pydantic_ai.providers.google import GoogleProvider

from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.schemas import FitsToolsOnce
from headrace.llm.providers.transport import Transport
from headrace.messages import Request

_THRESHOLDS = {"strict": "BLOCK_LOW_AND_ABOVE", "permissive": "BLOCK_NONE"}
_HARMS = ("HARASSMENT", "HATE_SPEECH", "SEXUALLY_EXPLICIT", "DANGEROUS_CONTENT")
_USERS_OWN = ("args", "response", "parameters_json_schema")
_camel = cache(to_camel)


class _Model(FitsToolsOnce, GoogleModel):
    pass


class GeminiClient(Client):
    media_types = (*Client.media_types, "audio/", "video/")

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        self.provider = GoogleProvider(
            api_key=endpoint.key or "", base_url=endpoint.address, http_client=self.http
        )
        calls: Any = self.provider.client.aio.models
        calls.generate_content = _sending_as_is(calls.generate_content)
        calls.generate_content_stream = _sending_as_is(calls.generate_content_stream)

    def new_model(self, model_id: str) -> Model:
        return _Model(model_id, provider=self.provider, profile={"deprecation": None})

    def own_settings(self, model: Model, request: Request) -> dict[str, Any]:
        if threshold := _THRESHOLDS.get(request.choice.safety):
            levels = [{"category": f"HARM_CATEGORY_{harm}", "threshold": threshold} for harm in _HARMS]
            return {"google_safety_settings": levels}
        return {}

    def has_json_mode_with_tools(self, model: Model) -> bool:
        return bool(model.profile.get("google_supports_tool_combination"))

    def fetches(self, link: FileUrl) -> bool:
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


class _Shared(dict[str, Any]):
    """The SDK copies its settings in depth, although it never changes this part of them."""

    def __deepcopy__(self, memo: object) -> "_Shared":
        return self


def _sending_as_is(generate: Callable[..., Any]) -> Callable[..., Any]:
    """Pass all text and tools as `extra_body`. The SDK takes 0.2 ms to convert each message or tool."""

    def generate_quickly(*, model: str, contents: Any, config: dict[str, Any]) -> Any:
        bulk = {name: config.get(name) for name in ("tools", "system_instruction")}
        options = HttpOptions(**config["http_options"])
        options.extra_body = _Shared(_to_wire(bulk | {"contents": contents}))
        rest = {name: value for name, value in config.items() if value is not None and name not in bulk}
        settings = GenerateContentConfig.model_validate(rest | {"http_options": options})
        return generate(model=model, contents=Content(), config=settings)

    return generate_quickly


def _to_wire(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            _camel(key): item if key in _USERS_OWN else _to_wire(item)
            for key, item in value.items()
            if item is not None
        }
    if isinstance(value, list):
        return [_to_wire(item) for item in value]
    return b64encode(value).decode() if isinstance(value, bytes) else value
