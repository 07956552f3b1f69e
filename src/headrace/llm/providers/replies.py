"""Turns a provider's response into a reply that can be stored."""

from contextlib import suppress
from typing import Any

from pydantic_ai.messages import FinishReason, ModelResponse, TextPart, ThinkingPart, ToolCallPart

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message, Reply, Request, ToolCall, Usage
from headrace.common.values import from_json, from_python
from headrace.llm.providers.json_replies import find_json
from headrace.llm.providers.reasoning import AnswerFilter
from headrace.llm.providers.schemas import wants_json

_FINISH_REASONS: dict[str, FinishReason] = {
    **dict.fromkeys(("max_tokens", "model_length"), "length"),
    **dict.fromkeys(("error", "abort", "insufficient_system_resource", "network_error"), "error"),
    **dict.fromkeys(("incomplete", "cancelled", "pause_turn", "OTHER"), "error"),
    "sensitive": "content_filter",
}
"""Providers' finish reasons for a reply that was cut off, which pydantic-ai does not translate."""
_CONTEXT_IS_FULL = ("model_context_window_exceeded", "model_length")


def raw_finish_reason(response: ModelResponse) -> str:
    """The provider's own finish reason, or an empty string if it gave none."""
    return str((response.provider_details or {}).get("finish_reason") or response.finish_reason or "")


def finish_reason(response: ModelResponse) -> FinishReason | None:
    return response.finish_reason or _FINISH_REASONS.get(raw_finish_reason(response))


def is_truncated(response: ModelResponse) -> bool:
    return finish_reason(response) in ("length", "content_filter", "error")


def to_reply(
    response: ModelResponse,
    answer_filter: AnswerFilter,
    usage: Usage,
    request: Request,
    provider: str,
    model_id: str,
) -> Reply:
    """Build the reply. All of the response's text must already have been fed to `answer_filter`."""
    text = answer_filter.answer
    if wants_json(request) and not response.tool_calls:
        text = find_json(text, wants_array=(request.output_schema or {}).get("type") == "array")
    message: Message = {"role": "assistant", "content": text}
    model = response.model_name or model_id
    reply: Reply = {"message": message, "model": model, "usage": usage, "stop_reason": "end_turn"}
    if calls := response.tool_calls:
        cut_part = response.parts[-1] if is_truncated(response) else None
        message["toolCalls"] = [_tool_call(call, maybe_truncated=call is cut_part) for call in calls]
        reply["stop_reason"] = "tool_use"
        if marks := _marks(response):
            message["native"] = {"provider": provider, "model": model_id, "marks": marks}
    if thinking := "\n\n".join(filter(None, (response.thinking, answer_filter.reasoning))):
        reply["thinking"] = thinking
    name, is_usable = f"{provider}:{model_id}", bool(text.strip() or calls) and not wants_json(request)
    match finish_reason(response):
        case "length":
            _require_own_limit(name, request, raw_finish_reason(response), is_usable=is_usable)
            reply["stop_reason"] = "max_tokens"
        case "content_filter" if is_usable and request.choice.safety != "default":
            reply["stop_reason"] = "content_filter"
        case "content_filter":
            said = f"A safety filter blocked the reply of {name}. Reword the prompt or the input."
            raise _stopped(said, "content_filter")
        case other if other == "error" or not (other or response.parts):
            reason = raw_finish_reason(response) or "no reason given"
            said = f"{name} did not finish its reply ({reason}). Try again."
            raise HeadraceError("model_reply", said, transient=True)
    return reply


def _require_own_limit(model: str, request: Request, reason: str, *, is_usable: bool) -> None:
    """Raise unless the author set `maxTokens`, since only then is a truncated answer expected, and it is usable."""
    if reason in _CONTEXT_IS_FULL:
        raise _stopped(f"The reply of {model} was cut off, because its context is full. Shorten the prompt.")
    if request.choice.max_tokens is None:
        raise _stopped(
            f"The reply of {model} was cut off at the model's own limit. "
            'Ask for a shorter reply, or set "maxTokens" to allow more or to accept a cut.'
        )
    if not is_usable:
        raise _stopped(
            f'The token limit cut off the reply of {model} before it was usable. Raise "maxTokens".'
        )


def _stopped(message: str, reason: str = "max_tokens") -> HeadraceError:
    return HeadraceError("model_reply", message, stopReason=reason)


def _tool_call(part: ToolCallPart, *, maybe_truncated: bool) -> ToolCall:
    written = part.args if isinstance(part.args, str) else part.args_as_json_str()
    call: ToolCall = {"id": part.tool_call_id, "name": part.tool_name, "arguments": written}
    # Some providers close the braces of a truncated call, so that it looks complete.
    if not maybe_truncated:
        with suppress(ValueError, HeadraceError):
            if isinstance(arguments := from_json("{}" if written.strip() in ("", "null") else written), dict):
                call["arguments"] = arguments
    return call


def _marks(response: ModelResponse) -> dict[str, Any]:
    """The signatures, ids and thoughts that a provider requires to be sent back with the results of its tool calls."""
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
