"""Repairs what servers that imitate Chat Completions are known to get wrong, before pydantic-ai reads it."""

from collections.abc import AsyncIterator
from typing import Any

from openai import AsyncStream
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic_ai.exceptions import ModelHTTPError

from headrace.common.values import to_text


def repair_completion(completion: ChatCompletion, model: str) -> None:
    choices: list[Any] = getattr(completion, "choices", None) or []
    for holder in (completion, *choices):
        if error := getattr(holder, "error", None):  # A gateway has sent its 200 before the model failed.
            status = error.get("code") if isinstance(error, dict) else None
            raise ModelHTTPError(status if isinstance(status, int) and status >= 400 else 502, model, error)
    for message in (choice.message for choice in choices):
        # pydantic-ai would take reasoning that was cut off for the answer.
        if isinstance(text := message.content, str) and text.lstrip().startswith("<think>"):
            message.content = text if "</think>" in text else f"{text}</think>"
        for function in (call.function for call in message.tool_calls or ()):
            if not isinstance(function.arguments, str):
                function.arguments = to_text(function.arguments or {})


class ChatStream(AsyncStream[ChatCompletionChunk]):
    async def __aiter__(self) -> AsyncIterator[ChatCompletionChunk]:
        """Number the tool calls by their ids, because some servers give every call the index 0, or none."""
        numbers: dict[object, int] = {}
        latest: dict[int, object] = {}
        async for chunk in super().__aiter__():
            for choice in chunk.choices or ():
                for call in (choice.delta and choice.delta.tool_calls) or ():
                    # Other servers give each fragment a new id, so only one with a name begins a call.
                    if call.id and (
                        (call.function and call.function.name) or (call.index, call.id) in numbers
                    ):
                        latest[call.index] = call.index, call.id
                    call.index = numbers.setdefault(latest.get(call.index, call.index), len(numbers))
            yield chunk


def mark_for_claude(messages: list[dict[str, Any]]) -> None:
    """Turn OpenAI's cache breakpoints into Anthropic's, which gateways pass on to Claude."""
    for message in messages:
        for part in content if isinstance(content := message.get("content"), list) else ():
            if part.pop("prompt_cache_breakpoint", None):
                part["cache_control"] = {"type": "ephemeral"}
