"""The tokens that a call used: the provider's count, or an estimate where it gave none."""

from dataclasses import replace
from math import ceil

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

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
    if is_complete and (tokens_in, tokens_out) == (reported.input_tokens, reported.output_tokens):
        return usage, response
    estimate = replace(reported, input_tokens=tokens_in, output_tokens=tokens_out, unmeasured_requests=0)
    return {**usage, "estimated": True}, replace(response, usage=estimate)


def _estimate_prompt(request: Request) -> int:
    texts = [request.instructions, request.context, json_instruction(request)]
    texts += [to_text([tool.name, tool.description, tool.parameters]) for tool in request.tools]
    texts += [text for message in request.messages for text in texts_of(message)]
    files = [file for message in request.messages for file in message.get("attachments", ())]
    return _estimate(texts) + sum(map(file_length, files)) // _BYTES_PER_TOKEN


def _estimate_reply(response: ModelResponse) -> int:
    texts = [part.content for part in response.parts if isinstance(part, TextPart | ThinkingPart)]
    calls = [part for part in response.parts if isinstance(part, ToolCallPart)]
    return _estimate([*texts, *(call.tool_name + to_text(call.args or "") for call in calls)])


def _estimate(texts: list[str]) -> int:
    return ceil(sum(len(text.encode(errors="replace")) for text in texts) / _BYTES_PER_TOKEN)
