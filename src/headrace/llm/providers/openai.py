"""OpenAI and Azure over the Responses API; compatible servers and the local model over Chat Completions."""

import re
from typing import Any

from openai import omit
from openai.types.chat import ChatCompletion
from pydantic_ai.embeddings.openai import OpenAIEmbeddingModel
from pydantic_ai.messages import FileUrl, ImageUrl
from pydantic_ai.models import Model
from pydantic_ai.models.openai import LenientChatCompletion, OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.profiles.openai import OpenAIModelProfile
from pydantic_ai.providers.openai import OpenAIProvider

from headrace.common.messages import Request
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.client import Client
from headrace.llm.providers.openai_sdk import OpenAISdk
from headrace.llm.providers.schemas import CachesToolSchemas
from headrace.llm.providers.transport import Transport

# A compatible server does not say whether a model reasons, so that is guessed from the model's name.
_REASONING_MODEL = re.compile(
    r"reason|think|qwq|qwen3(?!.*(coder|instruct))|magistral|gpt-(oss|[5-9])|gemini-(2\.5|[3-9])|\b(r1|o\d)\b",
    re.IGNORECASE,
)


class _ResponsesModel(CachesToolSchemas, OpenAIResponsesModel):
    pass


class _ChatModel(OpenAIChatModel):
    def validate_completion(self, response: ChatCompletion) -> LenientChatCompletion:
        """Close a `<think>` tag that was cut off, because pydantic-ai would treat the reasoning as the answer."""
        completion = super().validate_completion(response)
        for message in (choice.message for choice in completion.choices):
            if isinstance(text := message.content, str) and text.lstrip().startswith("<think>"):
                message.content = text if "</think>" in text else f"{text}</think>"
        return completion


class _OpenAIClient(Client):
    media_types = (*Client.media_types, "audio/", "application/vnd.", "application/msword", "application/rtf")

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        super().__init__(endpoint, transport)
        headers: dict[str, Any] = dict.fromkeys(self.foreign_headers("openai"), omit)
        # Given no key, the library would send OPENAI_API_KEY to whichever server this is.
        sdk = OpenAISdk(
            api_key=endpoint.key or "none",
            base_url=endpoint.address,
            default_headers=headers | {"Authorization": f"Bearer {endpoint.key}"},
            http_client=self.http,
            max_retries=0,
        )
        if endpoint.provider != "openai":
            sdk.organization = sdk.project = None
        self.provider = OpenAIProvider(openai_client=sdk)

    def embedding_model(self, model_id: str) -> OpenAIEmbeddingModel:
        settings: Any = {} if self.endpoint.key else {"extra_headers": {"Authorization": omit}}
        return OpenAIEmbeddingModel(model_id, provider=self.provider, settings=settings)

    def takes_temperature(self, model: Model) -> bool:
        return not model.profile.get("thinking_enabled_by_default")

    async def model_ids(self) -> list[str]:
        key = self.endpoint.key
        page = await self.get("/models", {"Authorization": f"Bearer {key}"} if key else {})
        return [model["id"] for model in page["data"] or ()]


class ResponsesClient(_OpenAIClient):
    def new_model(self, model_id: str) -> Model:
        return _ResponsesModel(model_id, provider=self.provider, profile={"deprecation": None})

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return {"openai_store": False}

    def downloads_link(self, link: FileUrl) -> bool:
        return True


class ChatClient(_OpenAIClient):
    def new_model(self, model_id: str) -> Model:
        """Use only the features that most servers and chat templates support."""
        profile = OpenAIModelProfile(
            deprecation=None,
            json_schema_transformer=None,
            supports_inline_system_prompts=False,
            openai_chat_streaming_requires_finish_reason=True,
            openai_chat_supports_multiple_system_messages=False,
            openai_chat_supports_max_completion_tokens=bool(re.match(r"gpt-\d|o\d", model_id)),
        )
        return _ChatModel(model_id, provider=self.provider, profile=profile)

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        return {} if self.endpoint.key else {"extra_headers": {"Authorization": omit}}

    def has_json_mode_with_tools(self, model: Model) -> bool:
        # A server that constrains the text to a grammar leaves the model no way to write a tool call.
        return False

    def reasons(self, model: Model) -> bool:
        return super().reasons(model) or _REASONING_MODEL.search(model.model_name) is not None

    def downloads_link(self, link: FileUrl) -> bool:
        return isinstance(link, ImageUrl)


class LocalClient(ChatClient):
    temperature = 0.0  # A very small model becomes incoherent when it samples.
    always_streams = True  # The model's process notices a cancelled call only when it writes to the stream.
    media_types = ()

    def downloads_link(self, link: FileUrl) -> bool:
        return False
