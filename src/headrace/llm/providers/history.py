"""Turns stored messages into a history that every provider accepts."""

from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic_ai.messages import (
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
from pydantic_ai.usage import RequestUsage

from headrace.common.messages import Message, Request
from headrace.llm.providers.attachments import AcceptsFile, to_content, to_content_or_note

# Anthropic and Gemini require a user message first and last, even when the flow starts the conversation.
_OPENING = "(The conversation begins.)"
_CONTINUE = "(Continue.)"


def to_history(request: Request, provider: str, system: str, accepts: AcceptsFile) -> list[ModelMessage]:
    """Build alternating turns with no blank messages. `system` is pydantic-ai's name for the provider."""
    turns: list[list[Any]] = [[]]  # The model's turns have the odd indexes.
    asked = (message for message in reversed(request.messages) if message["role"] == "user")
    question = next(asked, None) if request.needs_attachments else None
    for message in request.messages:
        from_model = message["role"] == "assistant"
        parts = (
            _model_parts(message, provider, system)
            if from_model
            else _request_parts(message, accepts, needs_files=message is question)
        )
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
    response = partial(ModelResponse, provider_name=system, usage=RequestUsage(), timestamp=datetime.now(UTC))
    return [
        response(_paragraphs(parts)) if index % 2 else ModelRequest(parts)
        for index, parts in enumerate(turns)
    ]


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


def _request_parts(message: Message, accepts: AcceptsFile, *, needs_files: bool) -> list[ModelRequestPart]:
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
        convert = to_content if needs_files else to_content_or_note
        content = [*([text] if text.strip() else []), *(convert(each, accepts) for each in attachments)]
        # Some servers do not accept a list of parts.
        texts = [each for each in content if isinstance(each, str)]
        return [UserPromptPart("\n\n".join(texts) if len(texts) == len(content) else content)]
    if not text.strip():
        return []
    return [SystemPromptPart(text) if message["role"] == "system" else UserPromptPart(text)]


def _model_parts(message: Message, provider: str, system: str) -> list[ModelResponsePart]:
    native = message.get("native", {})
    marks = native["marks"] if native.get("provider") == provider else {}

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
