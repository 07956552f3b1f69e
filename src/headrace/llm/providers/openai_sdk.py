"""An OpenAI client that sends its arguments as they are, through the SDK's public `post`.

They are plain JSON already. The SDK's own `create` would check each against its types, which costs a tenth of a turn.
"""

from functools import cached_property
from typing import Any

import msgspec
from openai import AsyncOpenAI, AsyncStream, NotGiven, Omit
from openai.resources.chat import AsyncChat, AsyncCompletions
from openai.resources.responses import AsyncResponses
from openai.types.chat import ChatCompletion
from openai.types.responses import Response, ResponseStreamEvent

from headrace.llm.providers.chat_repairs import ChatStream, mark_for_claude, repair_completion

_encode = msgspec.json.Encoder(enc_hook=str.__str__).encode
"""pydantic-ai marks some texts with subclasses of `str`."""


class _Operation:
    def __init__(self, client: AsyncOpenAI, path: str, reply_type: Any, stream_type: Any) -> None:
        self._client, self._url = client, str(client.base_url.join(path))
        self._reply_type, self._stream_type = reply_type, stream_type

    def send(self, *, extra_headers: Any, extra_body: Any, timeout: object = None, **fields: Any) -> Any:
        """`timeout` is ignored, because each call has its own deadlines."""
        body = {name: value for name, value in fields.items() if not isinstance(value, Omit | NotGiven)}
        return self._client.post(
            self._url,
            content=_encode(body | (extra_body or {})),
            options={"headers": extra_headers, "security": {"bearer_auth": True}},
            cast_to=self._reply_type,
            stream=body["stream"],
            stream_cls=self._stream_type,
        )


class _Completions(AsyncCompletions):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._operation = _Operation(client, "chat/completions", ChatCompletion, ChatStream)

    async def create(self, **arguments: Any) -> Any:
        if "claude" in arguments["model"]:
            mark_for_claude(arguments["messages"])
        reply = await self._operation.send(**arguments)
        if isinstance(reply, ChatCompletion):
            repair_completion(reply, arguments["model"])
        return reply


class _Responses(AsyncResponses):
    def __init__(self, client: AsyncOpenAI) -> None:
        super().__init__(client)
        self._operation = _Operation(client, "responses", Response, AsyncStream[ResponseStreamEvent])

    async def create(self, **arguments: Any) -> Any:
        return await self._operation.send(**arguments)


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
