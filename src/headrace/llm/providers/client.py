"""The base class of provider clients. A subclass adds what is specific to one provider."""

import asyncio
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any, ClassVar, cast

import httpx2
from pydantic_ai import direct
from pydantic_ai.embeddings import EmbeddingModel
from pydantic_ai.embeddings.result import EmbedInputType
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError
from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    InstructionPart,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from headrace.common.errors import HeadraceError
from headrace.common.messages import Reply, Request, Usage
from headrace.common.values import from_json
from headrace.llm.providers import usage
from headrace.llm.providers.call import TOTAL_SECONDS, Call
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.failures import may_be_billed, translate_errors
from headrace.llm.providers.history import to_history
from headrace.llm.providers.reasoning import AnswerFilter, ReasoningTracker
from headrace.llm.providers.replies import is_truncated, raw_finish_reason, to_reply
from headrace.llm.providers.schemas import json_instruction, to_parameters
from headrace.llm.providers.transport import Transport

LISTING_SECONDS = 30


class Client(ABC):
    """A client for one provider, with one address and one key."""

    temperature: ClassVar[float] = 0.7
    always_streams: ClassVar[bool] = False
    media_types: ClassVar[tuple[str, ...]] = ("image/", "application/pdf")
    """The prefixes of the media types that the provider accepts. Text files are always sent as text."""

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.endpoint = endpoint
        self.http = httpx2.AsyncClient(transport=transport, timeout=TOTAL_SECONDS, trust_env=False)
        self.model = lru_cache(maxsize=256)(self.new_model)
        self._refused_defaults: set[str] = set()
        self._unpriced: set[str | None] = set()
        self._reasoning_tracker = ReasoningTracker()

    @abstractmethod
    def new_model(self, model_id: str) -> Model: ...

    @abstractmethod
    async def model_ids(self) -> list[str]: ...

    @abstractmethod
    def downloads_link(self, link: FileUrl) -> bool:
        """Whether the provider downloads such an attachment itself."""

    def embedding_model(self, model_id: str) -> EmbeddingModel:
        raise HeadraceError(
            "model_config", f'The provider "{self.endpoint.provider}" has no embedding models.'
        )

    def provider_settings(self, model: Model, request: Request) -> dict[str, Any]:
        """Provider-specific settings, which override the common ones."""
        return {}

    def reasons(self, model: Model) -> bool:
        """Whether the model reasons by default. The default temperature would harm such a model."""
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
        """The names of the headers that `owner`'s SDK reads from the environment, if this is another provider."""
        lines = os.environ.get(f"{owner.upper()}_CUSTOM_HEADERS", "").splitlines()
        return [] if self.endpoint.provider == owner else [line.partition(":")[0].strip() for line in lines]

    async def complete(self, model_id: str, call: Call) -> Reply:
        model, request = self.model(model_id), call.request
        answer_filter = AnswerFilter(self._reasoning_tracker.hold_for(model_id), call.on_token, call.on_reset)
        sends_default = request.choice.temperature is None and not self.reasons(model)
        try:
            response = await translate_errors(self._ask(model, call, answer_filter), self.endpoint)
        except HeadraceError as error:
            if not (sends_default and error.code == "model_request" and "temperature" in error.message):
                raise
            # This is a reasoning model whose name does not show it, such as an Azure deployment.
            self._refused_defaults.add(model_id)
            response = await translate_errors(self._ask(model, call, answer_filter), self.endpoint)
        # Charge first, because an unusable reply is billed too.
        used, cost = self._charge(call, response, is_complete=True)
        answer_filter.finish(is_truncated=is_truncated(response))
        if not is_truncated(response):
            self._reasoning_tracker.learn(model_id, answer_filter)
        reply = to_reply(response, answer_filter, used, request, self.endpoint.provider, model_id)
        return reply if cost is None else {**reply, "cost": cost}

    async def embed(
        self, model_id: str, texts: list[str], purpose: EmbedInputType
    ) -> Sequence[Sequence[float]]:
        request = self.embedding_model(model_id).embed(texts, input_type=purpose)
        return (await translate_errors(request, self.endpoint)).embeddings

    async def list_models(self) -> list[str]:
        provider, address = self.endpoint.provider, self.endpoint.address
        try:
            async with asyncio.timeout(LISTING_SECONDS):
                return sorted(set(await translate_errors(self.model_ids(), self.endpoint)))
        except TimeoutError:
            message = f'The provider "{provider}" did not answer at {address} within {LISTING_SECONDS} s.'
            raise HeadraceError("model_unavailable", message, transient=True) from None
        except (ValueError, LookupError, TypeError):
            remedy = f'Check the "kind" and "baseUrl" of the provider "{provider}".'
            raise HeadraceError("model_reply", f"{address} sent no list of models. {remedy}") from None

    async def get(self, path: str, headers: dict[str, str], **query: str) -> Any:
        response = await self.http.get(self.endpoint.address + path, headers=headers, params=query)
        if not response.is_success:
            body: Any = response.text
            with suppress(ValueError):
                body = from_json(body)
            raise ModelHTTPError(response.status_code, "", body, headers=response.headers)
        return from_json(response.content)

    async def _ask(self, model: Model, call: Call, answer_filter: AnswerFilter) -> ModelResponse:
        request = call.request
        history = to_history(request, self.endpoint.provider, model.system, self._accepts_file)
        settings = self._settings(model, request)
        json_mode = not request.tools or self.has_json_mode_with_tools(model)
        parameters = to_parameters(request, model, json_mode=json_mode)
        instructions = _join(request.instructions, json_instruction(request))
        parameters.instruction_parts = self.system_prompt(instructions, request.context)
        stream = None
        try:
            if call.on_token is None and not self.always_streams:
                response = await direct.model_request(
                    model, history, model_settings=settings, model_request_parameters=parameters
                )
                _read_whole(response, answer_filter)
                return response
            async with direct.model_request_stream(
                model, history, model_settings=settings, model_request_parameters=parameters
            ) as stream:
                async for event in stream:
                    _read_event(event, call, answer_filter)
            if not raw_finish_reason(response := stream.get()):
                raise ModelConnectionError(model.model_name, "The reply broke off before its end")
            return response
        except BaseException as error:
            if stream is not None:
                self._charge(call, stream.get(), is_complete=False)
            elif may_be_billed(error):
                unanswered = ModelResponse([], model_name=model.model_name, provider_name=model.system)
                self._charge(call, unanswered, is_complete=False)
            raise

    def _accepts_file(self, file: BinaryContent | FileUrl) -> bool:
        return (
            self.downloads_link(file)
            if isinstance(file, FileUrl)
            else file.media_type.startswith(self.media_types)
        )

    def _charge(
        self, call: Call, response: ModelResponse, *, is_complete: bool
    ) -> tuple[Usage, float | None]:
        used, response = usage.count(call.request, response, is_complete=is_complete)
        call.spend(used, cost := self._cost(response))
        return used, cost

    def _cost(self, response: ModelResponse) -> float | None:
        if response.model_name not in self._unpriced:
            with suppress(ValueError):  # The provider's token counts may contradict each other.
                try:
                    return float(response.cost().total_price)
                except LookupError:
                    # Remember the miss, because a failed lookup is slow.
                    self._unpriced.add(response.model_name)
        return None

    def _settings(self, model: Model, request: Request) -> ModelSettings:
        choice = request.choice
        settings: dict[str, Any] = {} if self.reasons(model) else {"temperature": self.temperature}
        if choice.temperature is not None:
            settings["temperature"] = choice.temperature
        if choice.max_tokens is not None:
            settings["max_tokens"] = choice.max_tokens
        if not self.takes_temperature(model):
            settings.pop("temperature", None)
        return cast(ModelSettings, settings | self.provider_settings(model, request))


def _read_whole(response: ModelResponse, answer_filter: AnswerFilter) -> None:
    if response.thinking:
        answer_filter.note_separate_reasoning()
    answer_filter.feed("".join(part.content for part in response.parts if isinstance(part, TextPart)))


def _read_event(event: object, call: Call, answer_filter: AnswerFilter) -> None:
    match event:
        case (
            PartDeltaEvent(delta=TextPartDelta(content_delta=text))
            | PartStartEvent(part=TextPart(content=text))
        ):
            answer_filter.feed(text)
            if not text.strip():  # Some servers send blank text as their keep-alive.
                return
        case PartStartEvent(part=ThinkingPart()):
            answer_filter.note_separate_reasoning()
    call.note_progress()


def _join(*paragraphs: str) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())
