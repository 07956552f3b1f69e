"""Turns a provider's response into a reply that can be stored."""

import re
from contextlib import suppress
from typing import Any

from pydantic_ai.messages import ModelResponse, TextPart, ThinkingPart, ToolCallPart

from headrace.errors import HeadraceError
from headrace.llm.providers.schemas import wants_json
from headrace.messages import Message, Reply, Request, ToolCall
from headrace.values import from_json, from_python

_FENCED = re.compile(r"```(?:\w+\s*\n|json)?+(.*)```", re.DOTALL | re.IGNORECASE)


def to_reply(response: ModelResponse, request: Request, provider: str, model_id: str) -> Reply:
    text = "".join(part.content for part in response.parts if isinstance(part, TextPart))
    if wants_json(request) and (fenced := _FENCED.fullmatch(text.strip())):
        text = fenced[1].strip()
    message: Message = {"role": "assistant", "content": text}
    tokens_in, tokens_out = response.usage.input_tokens, response.usage.output_tokens
    reply: Reply = {
        "message": message,
        "model": response.model_name or model_id,
        "usage": {
            "prompt_tokens": tokens_in,
            "completion_tokens": tokens_out,
            "total_tokens": tokens_in + tokens_out,
        },
        "stop_reason": "end_turn",
    }
    stopped = response.finish_reason in ("length", "content_filter")
    if calls := response.tool_calls:
        last = response.parts[-1]
        message["toolCalls"] = [_tool_call(call, maybe_cut=stopped and call is last) for call in calls]
        reply["stop_reason"] = "tool_use"
        if marks := _marks(response):
            message["native"] = {"provider": provider, "marks": marks}
    if thinking := response.thinking:
        reply["thinking"] = thinking
    if stopped:
        reply["stop_reason"] = "max_tokens" if response.finish_reason == "length" else "content_filter"
        if not (text.strip() or calls) or wants_json(request):
            raise _unusable(f"{provider}:{model_id}", blocked=response.finish_reason == "content_filter")
    elif response.finish_reason == "error" or not (response.finish_reason or response.parts):
        reason = (response.provider_details or {}).get("finish_reason", "no reason given")
        raise HeadraceError(
            "model_reply",
            f"{provider}:{model_id} gave up on its reply ({reason}). Try again.",
            transient=True,
        )
    return reply


def _unusable(model: str, *, blocked: bool) -> HeadraceError:
    if blocked:
        return HeadraceError(
            "model_reply", f"A safety filter blocked the reply of {model}. Reword the prompt or the input."
        )
    return HeadraceError(
        "model_reply",
        f'The token limit cut off the reply of {model} before it was usable. Raise "maxTokens".',
    )


def _tool_call(part: ToolCallPart, *, maybe_cut: bool) -> ToolCall:
    written = part.args if isinstance(part.args, str) else part.args_as_json_str()
    call: ToolCall = {"id": part.tool_call_id, "name": part.tool_name, "arguments": written}
    # Some providers close the braces of a call that the limit cut short, so that it looks whole.
    if not maybe_cut:
        with suppress(ValueError, HeadraceError):
            if isinstance(arguments := from_json(written.strip() or "{}"), dict):
                call["arguments"] = arguments
    return call


def _marks(response: ModelResponse) -> dict[str, Any]:
    """The signatures, ids and thoughts that a provider wants back along with the results of its calls."""
    marks: dict[str, Any] = {}
    for place, part in enumerate(response.parts):
        if isinstance(part, ThinkingPart):
            thought = {"content": part.content, **_fields(part, "id", "signature", "provider_details")}
            marks.setdefault("thoughts", []).append([place, thought])
        elif isinstance(part, TextPart | ToolCallPart) and (
            fields := _fields(part, "id", "provider_details")
        ):
            marks[part.tool_call_id if isinstance(part, ToolCallPart) else "text"] = fields
    return marks


def _fields(part: object, *names: str) -> dict[str, Any]:
    return {name: from_python(value) for name in names if (value := getattr(part, name))}
