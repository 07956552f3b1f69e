"""What calling a model takes at every provider. A subclass adds what is particular to one."""

import os
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar, cast

import httpx2
from pydantic_ai import direct
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError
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
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from headrace.errors import HeadraceError
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.failures import with_retries
from headrace.llm.providers.history import to_history
from headrace.llm.providers.replies import to_reply
from headrace.llm.providers.schemas import json_instruction, to_parameters
from headrace.llm.providers.transport import SILENCE, Transport
from headrace.messages import OnSpend, OnToken, Reply, Request
from headrace.values import from_json

MAX_TOKENS = 1000


class Client(ABC):
    """A provider at one address, under one key."""

    temperature: ClassVar[float] = 0.7

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.endpoint = endpoint
        self.http = httpx2.AsyncClient(transport=transport, timeout=SILENCE, trust_env=False)
        self.model = lru_cache(maxsize=256)(self.new_model)
        self._refused_defaults: set[str] = set()
        self._unpriced: set[str | None] = set()

    @abstractmethod
    def new_model(self, model_id: str) -> Model: ...

    @abstractmethod
    async def model_ids(self) -> list[str]: ...

    @abstractmethod
    def fetches(self, link: FileUrl) -> bool:
        """Whether the provider downloads such an attachment itself."""

    def own_settings(self, model: Model, request: Request) -> dict[str, Any]:
        """Laid over the settings that all providers share."""
        return {}

    def reasons(self, model: Model) -> bool:
        """Whether the model thinks unasked, so that the default temperature and token limit harm it."""
        known = model.profile.get("thinking_enabled_by_default", False)
        return known or model.model_name in self._refused_defaults

    def takes_temperature(self, model: Model) -> bool:
        return True

    def has_json_mode_with_tools(self, model: Model) -> bool:
        return True

    def system_prompt(self, stable: str, changing: str) -> list[InstructionPart]:
        text = _join(stable, changing)
        return [InstructionPart(text)] if text else []

    def foreign_headers(self, owner: str) -> list[str]:
        """Headers that an SDK takes from the environment, if they were meant for another provider."""
        lines = os.environ.get(f"{owner.upper()}_CUSTOM_HEADERS", "").splitlines()
        return [] if self.endpoint.provider == owner else [line.partition(":")[0].strip() for line in lines]

    async def complete(
        self, model_id: str, request: Request, on_token: OnToken | None, on_spend: OnSpend
    ) -> Reply:
        model = self.model(model_id)
        sends_default = request.choice.temperature is None and not self.reasons(model)
        try:
            response = await self._ask(model, request, on_token)
        except HeadraceError as error:
            if not (sends_default and error.code == "model_request" and "temperature" in error.message):
                raise
            # A reasoning model under a name that does not give it away, such as an Azure deployment.
            self._refused_defaults.add(model_id)
            response = await self._ask(model, request, on_token)
        cost = self._cost(response)
        on_spend(response.usage.total_tokens, cost)  # Also if the reply turns out to be of no use.
        reply = to_reply(response, request, self.endpoint.provider, model_id)
        return reply if cost is None else {**reply, "cost": cost}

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

    async def _ask(self, model: Model, request: Request, on_token: OnToken | None) -> ModelResponse:
        history = to_history(request.messages, self.endpoint.provider, model.system)
        if any("attachments" in message for message in request.messages):
            self._refuse_downloads(history)
        settings = self._settings(model, request)
        json_mode = not request.tools or self.has_json_mode_with_tools(model)
        parameters = to_parameters(request, model, json_mode=json_mode)
        instructions = _join(request.instructions, json_instruction(request))
        parameters.instruction_parts = self.system_prompt(instructions, request.context)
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
            response = stream.get()
            if response.finish_reason is None:
                raise ModelConnectionError(model.model_name, "The reply broke off before its end")
            return response

        return await with_retries(attempt, self.endpoint, lambda: not streamed)

    def _cost(self, response: ModelResponse) -> float | None:
        if response.model_name not in self._unpriced:
            with suppress(ValueError):  # The provider did not count the tokens.
                try:
                    return float(response.cost().total_price)
                except LookupError:
                    self._unpriced.add(response.model_name)  # Searching in vain is slow.
        return None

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
