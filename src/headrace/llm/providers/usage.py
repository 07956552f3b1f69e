"""The tokens that a call used: the provider's count, or an estimate where it gave none."""

from contextlib import suppress
from dataclasses import replace
from math import ceil

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart
from pydantic_ai.usage import RequestUsage

from headrace.common.messages import Request, Usage
from headrace.common.values import to_text
from headrace.llm.lengths import file_length, texts_of
from headrace.llm.providers.schemas import json_instruction

_BYTES_PER_TOKEN = 3
"""This is about right for code, numbers and Chinese. It overestimates English, which is safe for a budget."""


def count(request: Request, response: ModelResponse, *, is_complete: bool) -> tuple[Usage, ModelResponse]:
    """Return the usage, and a copy of the response that has this usage, from which the cost is computed."""
    reported = response.usage
    tokens_in, tokens_out = reported.input_tokens or _estimate_prompt(request), reported.output_tokens
    if not (tokens_out and is_complete):  # A stream reports its final count last.
        tokens_out = max(tokens_out, _estimate_reply(response))
    usage: Usage = {
        "prompt_tokens": tokens_in,
        "completion_tokens": tokens_out,
        "total_tokens": tokens_in + tokens_out,
    }
    if reported.cache_read_tokens:
        usage["cached_tokens"] = reported.cache_read_tokens
    if reported.cache_write_tokens:
        usage["cache_write_tokens"] = reported.cache_write_tokens
    if is_complete and (tokens_in, tokens_out) == (reported.input_tokens, reported.output_tokens):
        return usage, response
    estimate = replace(reported, input_tokens=tokens_in, output_tokens=tokens_out, unmeasured_requests=0)
    return {**usage, "estimated": True}, replace(response, usage=estimate)


class Prices:
    def __init__(self) -> None:
        self._unpriced: set[str | None] = set()

    def cost(self, response: ModelResponse) -> float | None:
        """In US dollars, or None if the model's price is not known."""
        if response.model_name not in self._unpriced:
            with suppress(ValueError):  # The provider's token counts may contradict each other.
                try:
                    return float(response.cost().total_price)
                except LookupError:
                    # Remember the miss, because a failed lookup is slow.
                    self._unpriced.add(response.model_name)
        return None

    def saving(self, response: ModelResponse, cost: float) -> float:
        """How much more the call would have cost with no prompt cache."""
        used = response.usage
        if not (used.cache_read_tokens or used.cache_write_tokens):
            return 0
        plain = RequestUsage(input_tokens=used.input_tokens, output_tokens=used.output_tokens)
        return (self.cost(replace(response, usage=plain)) or cost) - cost


def prompt_texts(request: Request) -> list[str]:
    texts = [request.instructions, request.context, json_instruction(request)]
    texts += [to_text([tool.name, tool.description, tool.parameters]) for tool in request.tools]
    return texts + [text for message in request.messages for text in texts_of(message)]


def _estimate_prompt(request: Request) -> int:
    files = [file for message in request.messages for file in message.get("attachments", ())]
    return _estimate(prompt_texts(request)) + sum(map(file_length, files)) // _BYTES_PER_TOKEN


def _estimate_reply(response: ModelResponse) -> int:
    texts = [part.content for part in response.parts if isinstance(part, TextPart | ThinkingPart)]
    calls = [part for part in response.parts if isinstance(part, ToolCallPart)]
    return _estimate([*texts, *(call.tool_name + to_text(call.args or "") for call in calls)])


def _estimate(texts: list[str]) -> int:
    return ceil(sum(len(text.encode(errors="replace")) for text in texts) / _BYTES_PER_TOKEN)
