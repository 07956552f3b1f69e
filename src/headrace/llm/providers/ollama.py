"""Ollama, which cuts a prompt that is too long for its context, and reports no error."""

from contextlib import suppress

import httpx2
from pydantic_ai.exceptions import ModelHTTPError

from headrace.common.errors import HeadraceError
from headrace.common.messages import Reply
from headrace.llm.providers.call import Call
from headrace.llm.providers.compatible import NamedClient
from headrace.llm.providers.usage import prompt_texts

_CHARACTERS_PER_TOKEN = 4.5
"""More than English has, so that the estimate is low."""
_MOST_CHARACTERS_PER_TOKEN = 7
_SMALLEST_CONTEXT = 2048


class OllamaClient(NamedClient):
    async def complete(self, model_id: str, call: Call) -> Reply:
        """Turn a silent cut into an overflow, so that whole turns are left out instead, and the trace says so."""
        reply = await super().complete(model_id, call)
        length, read = sum(map(len, prompt_texts(call.request))), reply["usage"]["prompt_tokens"]
        expected = length / _CHARACTERS_PER_TOKEN
        if expected > max(read, _SMALLEST_CONTEXT):
            context = await self._context_length(model_id)
            if expected > context if context else length > read * _MOST_CHARACTERS_PER_TOKEN:
                raise HeadraceError(
                    "context_overflow",
                    f"Ollama read only {read:,} tokens of a prompt that has about {expected:,.0f}. "
                    "Start it with a higher OLLAMA_CONTEXT_LENGTH, or shorten the prompt.",
                )
        return reply

    async def _context_length(self, model_id: str) -> int | None:
        """The context with which the model is loaded. Older versions do not tell."""
        with suppress(ModelHTTPError, httpx2.HTTPError, ValueError, LookupError, TypeError):
            for loaded in (await self.get("/../api/ps", self.authorization))["models"]:
                if loaded["name"] in (model_id, f"{model_id}:latest"):
                    return int(loaded["context_length"])
        return None
