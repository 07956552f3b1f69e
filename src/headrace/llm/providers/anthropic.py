"""Anthropic's Messages API."""

from functools import partial
from typing import Any

from anthropic import AsyncAnthropic, omit
from pydantic_ai.messages import FileUrl, ImageUrl
from pydantic_ai.models import Model
from pydantic_ai.models.anthropic import AnthropicModel
from pydantic_ai.providers.anthropic import AnthropicProvider

from headrace.common.messages import Request
from headrace.llm.providers.caching import CachePlan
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
        return _Model(model_id, provider=self.provider)

    def takes_temperature(self, model: Model) -> bool:
        return not (self.reasons(model) or model.profile.get("anthropic_disallows_sampling_settings"))

    def cache_settings(self, model: Model, plan: CachePlan) -> dict[str, Any]:
        # These mark blocks. The library's own choice is a newer field, which some gateways refuse.
        return {
            "anthropic_cache_tool_definitions": plan.instructions,
            "anthropic_cache_instructions": plan.instructions,
            "anthropic_cache_messages": plan.messages,
        }

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        settings: dict[str, Any] = {}
        effort = request.choice.reasoning_effort
        has_thoughts = any("native" in message for message in request.messages)
        if has_thoughts and effort != "none" and model.profile.get("anthropic_binds_thinking_blocks"):
            # Such a model refuses earlier thoughts once anything before them has changed, as in a compacted history.
            binding = {"prefix_mismatch_behavior": "drop_block"}
            settings["anthropic_thinking"] = {"type": "adaptive", "block_binding": binding}
        # For a model whose maximum is unknown or lower, the library chooses a limit that it accepts.
        if model.profile.get("anthropic_max_output_tokens"):
            settings["max_tokens"] = request.choice.max_tokens or _MAX_TOKENS
        return settings

    def downloads_link(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl) or link.media_type == "application/pdf"

    async def model_ids(self) -> list[str]:
        get_page = partial(self.get, "/v1/models", self.endpoint.headers | self._headers, limit="1000")
        pages = [await get_page()]
        while pages[-1].get("has_more"):
            pages.append(await get_page(after_id=pages[-1]["last_id"]))
        return [model["id"] for page in pages for model in page["data"]]
