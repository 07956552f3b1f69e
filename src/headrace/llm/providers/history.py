"""Turns stored messages into a history that every provider accepts."""

import re
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic_ai.messages import (
    CachePoint,
    ModelMessage,
    ModelRequest,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.usage import RequestUsage

from headrace.common.messages import Message, Request
from headrace.llm.providers.attachments import FileConverter

# Anthropic and Gemini require a user message first and last, even when the flow starts the conversation.
_OPENING = "(The conversation begins.)"
_CONTINUE = "(Continue.)"


def to_history(request: Request, provider: str, model: Model, files: FileConverter) -> list[ModelMessage]:
    """Build alternating turns with no blank messages."""
    turns: list[list[Any]] = [[]]  # The model's turns have the odd indexes.
    for message in request.messages:
        from_model = message["role"] == "assistant"
        parts = _model_parts(message, provider, model) if from_model else _request_parts(message, files)
        if parts and from_model == (len(turns) % 2 == 1):
            turns.append(parts)
        else:
            turns[-1] += parts
    if len(turns) % 2 == 0:
        turns.append([])
    for turn, filler in ((turns[0], _OPENING), (turns[-1], _CONTINUE)):
        if all(isinstance(part, SystemPromptPart) for part in turn):
            turn.append(UserPromptPart(filler))
    # All turns share one usage and one timestamp. No provider is sent them, and creating them for each turn would
    # be a third of this function's work.
    response = partial(
        ModelResponse, provider_name=model.system, usage=RequestUsage(), timestamp=datetime.now(UTC)
    )
    return [
        response(_paragraphs(parts)) if index % 2 else ModelRequest(parts)
        for index, parts in enumerate(turns)
    ]


def needs_preparing(history: list[ModelMessage], request: Request, profile: ModelProfile) -> bool:
    """Whether the history needs the library's full preparation, which is too slow to run for every request."""
    return (
        # Unprepared, system text is refused, or moved to the system prompt, where it loses its place.
        any(type(part) is SystemPromptPart for turn in history[::2] for part in turn.parts)
        # Such a model is told to obey <system> tags, so those that a customer or a tool wrote must be marked.
        or profile.get("default_framing_announcement") == "always"
        or _has_foreign_call_ids(request, profile)
    )


def _has_foreign_call_ids(request: Request, profile: ModelProfile) -> bool:
    """Whether the history has a tool call whose id this provider would refuse, because another one wrote it."""
    length = profile.get("tool_call_id_length")
    if not (length or profile.get("restricts_tool_call_id_characters")):
        return False
    fits = re.compile(f"[a-zA-Z0-9]{{{length}}}" if length else "[a-zA-Z0-9_-]{1,64}").fullmatch
    return not all(fits(message["toolCallId"]) for message in request.messages if message["role"] == "tool")


def put_context_last(history: list[ModelMessage], context: str, *, marks_cache: bool) -> None:
    """Add the context after the latest question.

    The cache is written up to that question, and read up to the question before it, where the last turn wrote it.
    """
    asked = [turn for turn in history if isinstance(turn, ModelRequest) and _is_question(turn)][-2:]
    for turn in asked if marks_cache else ():
        mark_for_cache(turn)
    asked[-1].parts = [*asked[-1].parts, SystemPromptPart(context)]


def mark_for_cache(turn: ModelMessage) -> None:
    """End the turn with a cache breakpoint. After a tool's result, the library moves it on to that result."""
    last = turn.parts[-1]
    if isinstance(last, UserPromptPart):
        last.content = [*([last.content] if isinstance(last.content, str) else last.content), CachePoint()]
    elif isinstance(turn, ModelRequest):
        turn.parts = [*turn.parts, UserPromptPart([CachePoint()])]


def _is_question(turn: ModelRequest) -> bool:
    return any(isinstance(part, UserPromptPart) for part in turn.parts)


def _paragraphs(parts: list[ModelResponsePart]) -> list[ModelResponsePart]:
    """Join consecutive texts with a blank line, because some wire formats would join them with nothing."""
    joined = parts[:1]
    for part in parts[1:]:
        last = joined[-1]
        if isinstance(part, TextPart) and isinstance(last, TextPart) and not part.provider_name:
            last.content += f"\n\n{part.content}"
        else:
            joined.append(part)
    return joined


def _request_parts(message: Message, files: FileConverter) -> list[ModelRequestPart]:
    text = message["content"]
    if message["role"] == "tool":
        return [
            ToolReturnPart(
                message.get("name", ""),
                text or "(no output)",
                message["toolCallId"],
                outcome="failed" if message.get("isError") else "success",
            )
        ]
    if attachments := message.get("attachments"):
        content = [*([text] if text.strip() else []), *(files.convert(each, message) for each in attachments)]
        # Some servers do not accept a list of parts.
        texts = [each for each in content if isinstance(each, str)]
        return [UserPromptPart("\n\n".join(texts) if len(texts) == len(content) else content)]
    if not text.strip():
        return []
    return [SystemPromptPart(text) if message["role"] == "system" else UserPromptPart(text)]


def _model_parts(message: Message, provider: str, model: Model) -> list[ModelResponsePart]:
    native, system = message.get("native", {}), model.system
    # A gateway serves the models of many makers, and each refuses the signatures of the others.
    is_own = native.get("provider") == provider and native.get("model") in (model.model_name, None)
    marks = native["marks"] if is_own else {}

    def marks_of(part: str) -> dict[str, Any]:
        return {"provider_name": system, **marks[part]} if part in marks else {}

    parts: list[ModelResponsePart] = []
    if message["content"].strip():
        parts.append(TextPart(message["content"], **marks_of("text")))
    for call in message.get("toolCalls", ()):
        # Providers refuse a history that holds broken arguments, even those that their own model wrote.
        arguments = call["arguments"] if isinstance(call["arguments"], dict) else {}
        parts.append(ToolCallPart(call["name"], arguments, call["id"], **marks_of(call["id"])))
    if parts:
        for place, thought in marks.get("thoughts", ()):
            parts.insert(place, ThinkingPart(**thought, provider_name=system))
    return parts
