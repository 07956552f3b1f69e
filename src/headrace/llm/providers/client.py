"""The base class of provider clients. A subclass adds what is specific to one provider."""

import asyncio
import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import lru_cache, partial
from typing import Any, ClassVar, cast

import httpx2
from pydantic_ai import direct
from pydantic_ai.embeddings import EmbeddingModel
from pydantic_ai.embeddings.result import EmbedInputType
from pydantic_ai.exceptions import ModelConnectionError, ModelHTTPError, UserError
from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelChoice, Reply, Request, Usage
from headrace.common.values import from_json, to_json
from headrace.llm.providers import retirement, usage
from headrace.llm.providers.caching import CachePlan, CachePlanner
from headrace.llm.providers.call import TOTAL_SECONDS, Call
from headrace.llm.providers.catalog import Endpoint
from headrace.llm.providers.failures import (
    may_be_billed,
    translate_errors,
)
from headrace.llm.providers.history import mark_for_cache, needs_preparing, put_context_last, to_history
from headrace.llm.providers.json_replies import all_required, without_placeholders
from headrace.llm.providers.omissions import Omissions, Refusals
from headrace.llm.providers.reasoning import AnswerFilter, ReasoningTracker
from headrace.llm.providers.replies import is_truncated, raw_finish_reason, to_reply
from headrace.llm.providers.schemas import to_instructions, to_parameters
from headrace.llm.providers.transport import EXTRA_BODY, Transport, merged

LISTING_SECONDS = 30
_CACHE_LIFETIME = timedelta(minutes=5)


class Client(ABC):
    """A client for one provider, with one address and one key."""

    temperature: ClassVar[float] = 0.7
    always_streams: ClassVar[bool] = False
    media_types: ClassVar[tuple[str, ...]] = ("image/", "application/pdf")
    """The prefixes of the media types that the provider accepts. Text files are always sent as text."""
    models_path: ClassVar[str | None] = "/models"
    """Where the provider lists its models, if it does."""
    profile_overrides: ClassVar[ModelProfile] = {}

    def __init__(self, endpoint: Endpoint, transport: Transport) -> None:
        self.endpoint, self.transport = endpoint, transport
        self.http = httpx2.AsyncClient(transport=transport, timeout=TOTAL_SECONDS, trust_env=False)
        self.authorization = {"Authorization": f"Bearer {endpoint.key}"} if endpoint.key else {}
        self.model = lru_cache(maxsize=256)(self._load_model)
        self._refusals = Refusals()
        self._cache_planner = CachePlanner()
        self._prices = usage.Prices()
        self._reasoning_tracker = ReasoningTracker()

    @abstractmethod
    def new_model(self, model_id: str) -> Model: ...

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
        return model.profile.get("thinking_enabled_by_default", False)

    def takes_temperature(self, model: Model) -> bool:
        return True

    def has_json_mode_with_tools(self, model: Model) -> bool:
        return True

    def has_optional_fields(self, model: Model) -> bool:
        """Whether the provider can enforce a schema in which some fields are optional."""
        return True

    def cache_settings(self, model: Model, plan: CachePlan) -> dict[str, Any]:
        return {"cache": plan.messages or {"messages": False}} if plan.instructions else {}

    def marks_last_message(self, model: Model) -> bool:
        """Whether the messages are cached only with a breakpoint in the history, and by no setting."""
        return False

    def has_prompt_cache(self, model: Model) -> bool:
        return True

    def adjust_profile(self, model: Model) -> None:
        model.profile.update(self.profile_overrides)

    def extras(self, request: Request | None) -> dict[str, Any]:
        """The provider's extra headers and body fields, overridden by the request's."""
        choice = request.choice if request else ModelChoice()
        extras = {
            "extra_headers": self.endpoint.headers | (choice.extra_headers or {}),
            "extra_body": merged(self.endpoint.body, choice.extra_body or {}),
        }
        return {name: value for name, value in extras.items() if value}

    async def model_ids(self) -> list[str]:
        page = await self.get(self.models_path or "", self.endpoint.headers | self.authorization)
        return [model["id"] for model in (page if isinstance(page, list) else page["data"]) or ()]

    def foreign_headers(self, owner: str) -> list[str]:
        """The names of the headers that `owner`'s SDK reads from the environment, if this is another provider."""
        lines = os.environ.get(f"{owner.upper()}_CUSTOM_HEADERS", "").splitlines()
        return [] if self.endpoint.provider == owner else [line.partition(":")[0].strip() for line in lines]

    async def complete(self, model_id: str, call: Call) -> Reply:
        model, request = self.model(model_id), call.request
        omissions = Omissions(self._refusals, model.model_name, partial(self._accepts_file, model))
        response, answer_filter = await self._ask_adapting(model, call, omissions)
        if self.has_prompt_cache(model):
            lifetime = model.profile.get("default_cache_retention") or _CACHE_LIFETIME
            self._cache_planner.note_answered(model.model_name, request, lifetime.total_seconds())
        # Charge first, because an unusable reply is billed too.
        used, cost = self._charge(call, response, is_complete=True)
        answer_filter.finish(is_truncated=is_truncated(response))
        if not is_truncated(response):
            self._reasoning_tracker.learn(model.model_name, answer_filter)
        reply = to_reply(response, answer_filter, used, request, self.endpoint.provider, model.model_name)
        if placeholders := self._output_schema(model, request)[1]:
            with suppress(ValueError):
                data = without_placeholders(from_json(reply["message"]["content"]), placeholders)
                reply["message"]["content"] = to_json(data).decode()
        if left_out := omissions.files.left_out:
            reply["leftOutFiles"] = left_out
        if cost is not None:
            reply["cost"] = cost
            if saved := self._prices.saving(response, cost):
                reply["saved"] = saved
        return reply

    async def embed(
        self, model_id: str, texts: list[str], purpose: EmbedInputType
    ) -> Sequence[Sequence[float]]:
        request = self.embedding_model(model_id).embed(texts, input_type=purpose)
        return (await translate_errors(request, self.endpoint)).embeddings

    async def list_models(self) -> list[str]:
        provider, address = self.endpoint.provider, self.endpoint.address
        if self.models_path is None:
            raise HeadraceError(
                "model_config", f'The provider "{provider}" has no list of models. Type the name.'
            )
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

    def _load_model(self, model_id: str) -> Model:
        try:
            model = self.new_model(model_id)
            self.adjust_profile(model)
        except UserError as error:
            raise HeadraceError("model_config", f'The model "{model_id}" cannot be used: {error}') from None
        # The library would warn for each request, on standard error.
        if deprecation := model.profile.pop("deprecation", None):
            logging.getLogger("headrace").warning(retirement.describe(model_id, deprecation))
        return model

    async def _ask_adapting(
        self, model: Model, call: Call, omissions: Omissions
    ) -> tuple[ModelResponse, AnswerFilter]:
        """Ask the model. If it refuses a setting or a file that the request can do without, ask again without it."""
        while True:
            hold = self._reasoning_tracker.hold_for(model.model_name)
            answer_filter = AnswerFilter(hold, call.on_token, call.on_reset)
            try:
                response = await translate_errors(
                    self._ask(model, call, answer_filter, omissions), self.endpoint
                )
            except HeadraceError as error:
                omissions.adapt_to(error, call.request)
                call.on_reset()  # A gateway may refuse after its stream has begun.
            else:
                omissions.remember()
                return response, answer_filter

    async def _ask(
        self, model: Model, call: Call, answer_filter: AnswerFilter, omissions: Omissions
    ) -> ModelResponse:
        request, dropped = call.request, omissions.settings
        if "reasoning" in dropped and request.tools and not request.choice.reasoning_effort:
            request = replace(request, choice=replace(request.choice, reasoning_effort="none"))
        uses_cache = self.has_prompt_cache(model) and "cache" not in dropped
        plan = self._cache_planner.plan(model.model_name, request) if uses_cache else CachePlan()
        history = to_history(request, self.endpoint.provider, model, omissions.files)
        has_cache, context = model.profile.get("supports_cache", False), request.context
        if plan.messages and self.marks_last_message(model):
            mark_for_cache(history[-1])
        if plan.moves_context and context:
            put_context_last(history, context, marks_cache=has_cache)
            context = ""
        json_mode = not request.tools or self.has_json_mode_with_tools(model)
        parameters = to_parameters(
            request, model, self._output_schema(model, request)[0], json_mode=json_mode
        )
        parameters.instruction_parts = to_instructions(request, context, apart=has_cache)
        if needs_preparing(history, request, model.profile):
            history = model.prepare_messages(history, parameters)
        settings = self._settings(model, request, plan)
        if "temperature" in dropped:
            settings.pop("temperature", None)
        unsupported = "extra_body" in model.unsupported_settings
        token = EXTRA_BODY.set(cast(Any, settings.pop("extra_body", None)) if unsupported else None)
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
        finally:
            EXTRA_BODY.reset(token)

    def _output_schema(self, model: Model, request: Request) -> tuple[dict[str, Any] | None, set[str]]:
        """The schema to send, and the fields in which null stands for "left out"."""
        schema = request.output_schema
        return (schema, set()) if not schema or self.has_optional_fields(model) else all_required(schema)

    def _accepts_file(self, model: Model, file: BinaryContent | FileUrl) -> bool:
        profile = model.profile
        if isinstance(file, FileUrl):
            return self.downloads_link(file) and profile.get("supports_image_input", True)
        if file.is_image:
            types = profile.get("supported_image_media_types")
            if not profile.get("supports_image_input", True) or (types and file.media_type not in types):
                return False
        return file.media_type.startswith(self.media_types)

    def _charge(
        self, call: Call, response: ModelResponse, *, is_complete: bool
    ) -> tuple[Usage, float | None]:
        used, response = usage.count(call.request, response, is_complete=is_complete)
        call.spend(used, cost := self._prices.cost(response))
        return used, cost

    def _settings(self, model: Model, request: Request, plan: CachePlan) -> ModelSettings:
        choice, effort = request.choice, request.choice.reasoning_effort
        settings = self.extras(request) | self.cache_settings(model, plan)
        if effort:
            settings["thinking"] = effort != "none" and effort
        if choice.max_tokens is not None:
            settings["max_tokens"] = choice.max_tokens
        if self.takes_temperature(model) and not settings.get("thinking"):
            if choice.temperature is not None:
                settings["temperature"] = choice.temperature
            elif not self.reasons(model):
                settings["temperature"] = self.temperature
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
