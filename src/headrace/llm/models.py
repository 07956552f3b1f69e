"""Calls models. This is the single entry point for all providers."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from importlib import import_module
from typing import TYPE_CHECKING, Literal

from headrace.common.errors import HeadraceError
from headrace.common.extras import require_extra
from headrace.common.messages import ModelChoice, OnSpend, OnToken, Reply, Request
from headrace.common.provider_kinds import KINDS
from headrace.config.models import split_models
from headrace.config.project import ProjectSettings
from headrace.llm.fallback import Fallback
from headrace.llm.providers import retirement
from headrace.llm.providers.call import Call
from headrace.llm.providers.catalog import Catalog, Endpoint, ProviderInfo
from headrace.llm.providers.local import LocalModel, downloaded_models
from headrace.security.secrets import Secrets

if TYPE_CHECKING:
    from headrace.llm.providers.client import Client
    from headrace.llm.providers.transport import Transport

__all__ = ["Models", "ProviderInfo"]
_STARTS_AT_ONCE = 16


class Models:
    def __init__(self, settings: ProjectSettings, secrets: Secrets) -> None:
        self._catalog = Catalog(settings, secrets)
        self._clients: dict[tuple[str, str], Client] = {}
        self._transports: dict[str, Transport] = {}
        self._local: dict[str, LocalModel] = {}
        self._connecting: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._fallback = Fallback()
        self._starting = asyncio.Semaphore(_STARTS_AT_ONCE)

    def expand(self, setting: str | None) -> str:
        """A `model` setting, or else the project's, with its `${env.NAME}` filled in."""
        return self._catalog.expand(setting)

    def for_call(self, choice: ModelChoice) -> ModelChoice:
        """A node's choice, with its `model` expanded."""
        return replace(choice, model=self.expand(choice.model))

    def resolve(self, model: str | None) -> tuple[str, str]:
        """The provider's name, and its own id for the model. Of a fallback list, this gives the first."""
        return self._catalog.resolve(self._names(model)[0])

    def check(self, model: str | None) -> None:
        """Raise if a model, or any in a fallback list, has an unknown provider or needs an extra."""
        for name in self._names(model):
            _require_sdk(self._catalog.kind(self._catalog.resolve(name)[0]))

    def retirement_notices(self, model: str | None) -> list[str]:
        """What the providers have announced about the end of these models. This loads their libraries."""
        resolved = map(self._catalog.resolve, self._names(model))
        notices = (
            retirement.notice(self._catalog.kind(provider), model_id) for provider, model_id in resolved
        )
        return [notice for notice in notices if notice]

    def providers(self, *, unused_too: bool = False) -> list[ProviderInfo]:
        """The best-known providers, and those for which the project has settings or a key."""
        return self._catalog.providers(unused_too=unused_too)

    async def prepare(self, setting: str | None) -> None:
        """Load the client in advance, so that the first call is fast.

        A missing key or variable is left for that call to report.
        """
        try:
            model = self.expand(setting)
        except HeadraceError:
            return
        for name in self._names(model):
            provider, model_id = self.resolve(name)
            kind = self._catalog.kind(provider)
            await asyncio.to_thread(_client_class, kind)
            with suppress(HeadraceError) if kind != "local" else nullcontext():
                await self._client(provider, model_id)

    async def complete(
        self,
        request: Request,
        on_token: OnToken | None = None,
        on_spend: OnSpend = lambda *_: None,
        on_reset: Callable[[], None] = lambda: None,
    ) -> Reply:
        """Call a model once, or each of a fallback list until one answers.

        `on_token` gets the text as it arrives. `on_reset` is called if that text must be discarded.
        """
        names, call = self._names(request.choice.model), Call(request, on_token, on_reset, on_spend)
        if len(names) == 1:
            return await self._complete(names[0], call)
        return await self._fallback.complete(names, call, self._complete)

    def _names(self, model: str | None) -> list[str]:
        names = split_models(model or self.expand(None))
        return [name for name in dict.fromkeys(names) if name] or [""]

    async def _complete(self, model: str, call: Call) -> Reply:
        provider, model_id = self._catalog.resolve(model)
        if (choice := call.request.choice).extra_headers or choice.extra_body:
            call.request = replace(call.request, choice=self._with_extras_for(provider, choice))
        try:
            async with call.deadlines(provider):
                client = await self._client(provider, model_id)
                await self._wait_to_start()
                return await client.complete(model_id, call)
        except HeadraceError as error:
            if call.usage:
                error.details["usage"] = call.usage
            raise

    def _with_extras_for(self, provider: str, choice: ModelChoice) -> ModelChoice:
        """A node's extras go to one provider. A header may hold a credential, and others may refuse the fields."""
        if provider != self.resolve(choice.extras_for or choice.model)[0]:
            return replace(choice, extra_headers=None, extra_body=None)
        return replace(choice, extra_headers=self._catalog.expand_headers(choice.extra_headers or {}))

    def is_local(self, provider: str) -> bool:
        return self._catalog.kind(provider) == "local"

    async def embed(
        self, provider: str, model_id: str, texts: list[str], purpose: Literal["query", "document"]
    ) -> Sequence[Sequence[float]]:
        """Ask a hosted provider for embeddings, in one request."""
        return await (await self._client(provider, model_id)).embed(model_id, texts, purpose)

    async def list_models(self, provider: str, key: str | None = None) -> list[str]:
        """List the provider's models, with the given key or else the one in use. This fails if the key is refused."""
        if self._catalog.kind(provider) == "local":
            return await asyncio.to_thread(downloaded_models)
        client = await asyncio.to_thread(self._new_client, self._catalog.endpoint(provider, key))
        return await client.list_models()

    async def close(self) -> None:
        opened: list[Transport | LocalModel] = [*self._transports.values(), *self._local.values()]
        self._clients, self._transports, self._local = {}, {}, {}
        await asyncio.gather(*(each.aclose() for each in opened))

    async def _wait_to_start(self) -> None:
        """Let only a few calls start in each pass of the event loop. Any number of calls may be in progress.

        Otherwise a burst of calls would go through every stage together, and the first would get no token before
        the last.
        """
        await self._starting.acquire()
        asyncio.get_running_loop().call_soon(self._starting.release)

    async def _client(self, provider: str, model_id: str) -> "Client":
        endpoint = await self._endpoint(provider, model_id)
        place = provider, endpoint.address
        async with self._connecting[provider]:
            client = self._clients.get(place)
            if client is None or client.endpoint != endpoint:
                client = await asyncio.to_thread(self._new_client, endpoint)
                await asyncio.to_thread(client.model, model_id)  # The first one loads the price list.
                self._clients[place] = client
            return client

    def _new_client(self, endpoint: Endpoint) -> "Client":
        from headrace.llm.providers.transport import Transport

        transport = self._transports.setdefault(endpoint.address, Transport(endpoint.address))
        return _client_class(endpoint.kind)(endpoint, transport)

    async def _endpoint(self, provider: str, model_id: str) -> Endpoint:
        if self._catalog.kind(provider) != "local":
            return self._catalog.endpoint(provider)
        if model_id not in self._local:
            self._local[model_id] = LocalModel(provider, model_id)
        return await self._local[model_id].start()


def _require_sdk(kind: str) -> None:
    if extra := KINDS[kind].extra:
        require_extra(extra[0], f'The provider kind "{kind}"', extra[1])


def _client_class(kind: str) -> "type[Client]":
    """Import the client class. The first import takes about a second, so call this in a thread."""
    _require_sdk(kind)
    module, _, name = KINDS[kind].client.partition(":")
    client_class: type[Client] = getattr(import_module(f"headrace.llm.providers.{module}"), name)
    return client_class
