"""An OpenAI client that sends messages and tools through the SDK's `extra_body` argument, for speed.

They are already plain JSON. As ordinary arguments, the SDK would walk each against its types on every call.
"""

from functools import cached_property
from typing import Any

from openai import AsyncOpenAI
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.resources.responses import AsyncResponses


def _as_extra_body(arguments: dict[str, Any]) -> dict[str, Any]:
    lists = {
        name: arguments[name] for name in ("messages", "input", "tools") if type(arguments.get(name)) is list
    }
    return (
        arguments | {name: [] for name in lists} | {"extra_body": lists | (arguments.get("extra_body") or {})}
    )


class _Completions(AsyncCompletions):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_as_extra_body(arguments))


class _Responses(AsyncResponses):
    async def create(self, **arguments: Any) -> Any:
        return await super().create(**_as_extra_body(arguments))


class _Chat(AsyncChat):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._direct_completions = _Completions(client)

    @cached_property
    def completions(self) -> AsyncCompletions:
        return self._direct_completions


class OpenAISdk(AsyncOpenAI):
    @cached_property
    def chat(self) -> AsyncChat:
        return _Chat(self)

    @cached_property
    def responses(self) -> AsyncResponses:
        return _Responses(self)
