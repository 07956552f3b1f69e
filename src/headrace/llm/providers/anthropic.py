"""Anthropic's Messages API."""

from functools import partial
from typing import Any

from anthropic import AsyncAnthropic, omit
from pydantic_ai.messages import FileUrl, ImageUrl, InstructionPart
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from headrace.common.messages import Request
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.schemas import CachesToolSchemas
from headrace.llm.providers.transport import Transport

_MAX_TOKENS = 21_000
"""Anthropic's API requires a token limit, and requires streaming for any higher one."""
_VERSION = {"anthropic-version": "2023-06-01"}  # Later versions refuse a temperature.


class _Model(CachesToolSchemas, AnthropicModel):
    pass


class AnthropicClient(Client):
    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        # The SDK would send a bearer token, which some Anthropic-compatible gateways do not read.
        self._headers = {"x-api-key": endpoint.key or "", **_VERSION}
        unsent: dict[str, Any] = dict.fromkeys(["Authorization", *self.foreign_headers("anthropic")], omit)
        sdk = AsyncAnthropic(
            api_key=endpoint.key,
            base_url=endpoint.address,
            http_client=self.http,
            max_retries=0,
            default_headers=unsent | self._headers,
        )
        # Load this here, in a thread, so that the first call does not block the event loop.
        _ = sdk.beta.messages
        self.provider = AnthropicProvider(anthropic_client=sdk)

    def new_model(self, model_id: str) -> Model:
        return _Model(model_id, provider=self.provider, profile={"deprecation": None})

    def takes_temperature(self, model: Model) -> bool:
        return not (self.reasons(model) or model.profile.get("anthropic_disallows_sampling_settings"))

    def system_prompt(self, stable: str, changing: str) -> list[InstructionPart]:
        parts = [InstructionPart(stable), InstructionPart(changing, dynamic=True)]
        return [part for part in parts if part.content.strip()]

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "anthropic_cache_tool_definitions": True,
            "anthropic_cache_instructions": True,
            # Writing to the cache costs extra, and messages that follow changing text would never be read from it.
            "anthropic_cache_messages": not request.context,
        }
        # For a model whose maximum is unknown or lower, the library chooses a limit that it accepts.
        if model.profile.get("anthropic_max_output_tokens"):
            settings["max_tokens"] = request.choice.max_tokens or _MAX_TOKENS
        return settings

    def downloads_link(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl) or link.media_type == "application/pdf"

    async def model_ids(self) -> list[str]:
        get_page = partial(self.get, "/v1/models", self._headers, limit="1000")
        pages = [await get_page()]
        while pages[-1].get("has_more"):
            pages.append(await get_page(after_id=pages[-1]["last_id"]))
        return [model["id"] for page in pages for model in page["data"]]
