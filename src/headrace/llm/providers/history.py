"""Turns stored messages into a history that every provider accepts."""

import mimetypes
from collections.abc import Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from pydantic_ai.messages import (
    BinaryContent,
    DocumentUrl,
    ImageUrl,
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
    UserContent,
    UserPromptPart,
)
from pydantic_ai.usage import RequestUsage

from headrace.errors import HeadraceError
from headrace.messages import Attachment, Message

# Anthropic and Gemini want the user to speak first and last, also when a flow speaks unprompted.
_OPENING = "(The conversation begins.)"
_GO_ON = "(Continue.)"


def to_history(messages: Sequence[Message], provider: str, system: str) -> list[ModelMessage]:
    """Alternating turns with nothing blank in them. `system` is the library's name for the provider."""
    turns: list[list[Any]] = [[]]  # The model's turns are at the odd places.
    for message in messages:
        from_model = message["role"] == "assistant"
        parts = _model_parts(message, provider, system) if from_model else _request_parts(message)
        if parts and from_model == (len(turns) % 2 == 1):
            turns.append(parts)
        else:
            turns[-1] += parts
    if len(turns) % 2 == 0:
        turns.append([])
    for turn, filler in ((turns[0], _OPENING), (turns[-1], _GO_ON)):
        if all(isinstance(part, SystemPromptPart) for part in turn):
            turn.append(UserPromptPart(filler))
    # No provider is sent these two, and making them anew for each turn is a third of the work here.
    response = partial(ModelResponse, provider_name=system, usage=RequestUsage(), timestamp=datetime.now(UTC))
    return [
        response(_paragraphs(parts)) if index % 2 else ModelRequest(parts)
        for index, parts in enumerate(turns)
    ]


def _paragraphs(parts: list[ModelResponsePart]) -> list[ModelResponsePart]:
    """Join messages that followed one another, which some wire formats would run together."""
    joined = parts[:1]
    for part in parts[1:]:
        last = joined[-1]
        if isinstance(part, TextPart) and isinstance(last, TextPart) and not part.provider_name:
            last.content += f"\n\n{part.content}"
        else:
            joined.append(part)
    return joined


def _request_parts(message: Message) -> list[ModelRequestPart]:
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
        return [UserPromptPart([*([text] if text.strip() else []), *map(_attachment, attachments)])]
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


def _attachment(attachment: Attachment) -> UserContent:
    url, media_type = attachment.get("url", ""), attachment.get("mediaType")
    if "data" in attachment and media_type:
        return BinaryContent(attachment["data"], media_type=media_type)
    try:
        if url.startswith("data:"):
            return BinaryContent.from_data_uri(url)
        address = urlsplit(url)
    except ValueError:
        raise HeadraceError("model_request", 'The "url" of an attachment is malformed.') from None
    if address.scheme not in ("http", "https"):
        raise HeadraceError(
            "model_request", 'An attachment needs an http or https "url", or "data" with its "mediaType".'
        )
    # Links to images often have no extension, and providers find an image's real type themselves.
    media_type = media_type or mimetypes.guess_type(address.path)[0] or "image/jpeg"
    return (ImageUrl if media_type.startswith("image/") else DocumentUrl)(url, media_type=media_type)
