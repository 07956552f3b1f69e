"""Groq, whose SDK works only with the older httpx."""

from functools import cached_property
from typing import Any

import httpx
from pydantic_ai.providers import Provider
from pydantic_ai.providers.groq import GroqProvider

from headrace.llm.providers.call import TOTAL_SECONDS
from headrace.llm.providers.own_sdk import OwnSdkClient


class GroqClient(OwnSdkClient):
    models_path = "/openai/v1/models"

    @cached_property
    def provider(self) -> Provider[Any]:
        http = httpx.AsyncClient(timeout=httpx.Timeout(TOTAL_SECONDS, connect=30))
        self.transport.on_close.push_async_callback(http.aclose)
        return GroqProvider(api_key=self.endpoint.key, base_url=self.endpoint.address, http_client=http)
