"""What calling a model takes at every provider. A subclass adds what is particular to one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any, ClassVar, cast

import httpx2
from pydantic_ai import direct
from pydantic_ai.exceptions import ModelHTTPError
from pydantic_ai.messages import (
    FileUrl,
    InstructionPart,
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UserPromptPart,
)
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.settings import ModelSettings
from pydantic_ai.tools import ToolDefinition

from headrace.errors import HeadraceError
from headrace.llm.messages import Reply, Request
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.failures import with_retries
from headrace.llm.providers.history import to_history
from headrace.llm.providers.replies import to_reply, wants_json
from headrace.llm.providers.transport import SILENCE, Transport
from headrace.values import from_json, to_text

MAX_TOKENS = 1000
_JSON_PLEASE = "Answer with one JSON object and nothing else: no other text and no Markdown fence."


class Client(ABC):
    """A provider at one address, under one key."""

    temperature: ClassVar[float] = 0.7

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.endpoint = endpoint
        self.http = httpx2.AsyncClient(transport=transport, timeout=SILENCE, trust_env=False)
        self._model = lru_cache(maxsize=256)(self.new_model)

    @staticmethod
    @cache
    def warm_up() -> None:
        pass

    @abstractmethod
    def new_model(self, model_id: str) -> Model: ...

    @abstractmethod
    def own_settings(self, model: Model, request: Request) -> dict[str, Any]:
        """Laid over the settings that all providers share."""

    @abstractmethod
    def fetches(self, link: FileUrl) -> bool:
        """Whether the provider downloads such an attachment itself."""

    @abstractmethod
    async def model_ids(self) -> list[str]: ...

    def reasons(self, model: Model) -> bool:
        """Whether the model thinks unasked, which uses up a token limit and rules out a temperature."""
        return bool(model.profile.get("thinking_enabled_by_default"))

    def takes_temperature(self, model: Model) -> bool:
        return True

    def system_prompt(self, stable: str, changing: str) -> list[InstructionPart]:
        text = _join(stable, changing)
        return [InstructionPart(text)] if text else []

    async def complete(
        self, model_id: str, request: Request, on_token: Callable[[str], None] | None
    ) -> Reply:
        model = self._model(model_id)
        history = to_history(request.messages, self.endpoint.provider, model.system)
        if any("attachments" in message for message in request.messages):
            self._refuse_downloads(history)
        settings, parameters = self._settings(model, request), self._parameters(model, request)
        streamed = False

        async def attempt() -> ModelResponse:
            nonlocal streamed
            if on_token is None:
                return await direct.model_request(
                    model, history, model_settings=settings, model_request_parameters=parameters
                )
            async with direct.model_request_stream(
                model, history, model_settings=settings, model_request_parameters=parameters
            ) as stream:
                async for event in stream:
                    if token := _token(event):
                        streamed = True
                        on_token(token)
            return stream.get()

        response = await with_retries(attempt, self.endpoint, lambda: not streamed)
        reply = to_reply(response, request, self.endpoint.provider, model_id)
        with suppress(LookupError):
            reply["cost"] = float(response.cost().total_price)
        return reply

    async def list_models(self) -> list[str]:
        try:
            return sorted(set(await with_retries(self.model_ids, self.endpoint)))
        except (ValueError, LookupError, TypeError):
            raise HeadraceError(
                "model_reply",
                f'{self.endpoint.address} sent no list of models. Check the "kind" and "baseUrl" of the '
                f'provider "{self.endpoint.provider}".',
            ) from None

    async def get(self, path: str, headers: dict[str, str], **query: str) -> Any:
        response = await self.http.get(self.endpoint.address + path, headers=headers, params=query)
        if not response.is_success:
            body: Any = response.text
            with suppress(ValueError):
                body = from_json(body)
            raise ModelHTTPError(response.status_code, "", body, headers=response.headers)
        return from_json(response.content)

    def _settings(self, model: Model, request: Request) -> ModelSettings:
        choice = request.choice
        settings: dict[str, Any] = (
            {} if self.reasons(model) else {"temperature": self.temperature, "max_tokens": MAX_TOKENS}
        )
        if choice.temperature is not None:
            settings["temperature"] = choice.temperature
        if choice.max_tokens is not None:
            settings["max_tokens"] = choice.max_tokens
        if not self.takes_temperature(model):
            settings.pop("temperature", None)
        return cast(ModelSettings, settings | self.own_settings(model, request))

    def _parameters(self, model: Model, request: Request) -> ModelRequestParameters:
        parameters = ModelRequestParameters(
            function_tools=[
                ToolDefinition(
                    name=tool.name,
                    description=tool.description,
                    parameters_json_schema=tool.parameters,
                    strict=False,
                )
                for tool in request.tools
            ],
            allow_text_output=not (request.must_call_tool and request.tools),
        )
        instructions = request.instructions
        if wants_json(request):
            schema = request.output_schema
            instructions = _join(instructions, _JSON_PLEASE)
            if schema:
                instructions += f" It must fit this JSON Schema: {to_text(schema)}"
            native = schema and model.profile.get("supports_json_schema_output")
            parameters.output_mode = "native" if native else "prompted"
            parameters.output_object = OutputObjectDefinition(schema or {"type": "object"}, name="reply")
            parameters.prompted_output_template = False
        parameters.instruction_parts = self.system_prompt(instructions, request.context)
        return parameters

    def _refuse_downloads(self, history: list[ModelMessage]) -> None:
        """The library would fetch from this machine what the provider does not, past our network rules."""
        prompts = (part for turn in history for part in turn.parts if isinstance(part, UserPromptPart))
        for item in (item for prompt in prompts for item in prompt.content):
            if isinstance(item, FileUrl) and not self.fetches(item):
                raise HeadraceError(
                    "model_request",
                    f'The provider "{self.endpoint.provider}" cannot fetch this {item.media_type} attachment '
                    'from its URL. Attach the file itself, as "data" with its "mediaType".',
                )


def _token(event: object) -> str:
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content
    return ""


def _join(*paragraphs: str) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())
