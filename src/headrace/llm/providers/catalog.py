"""A project's model providers: their addresses, and the API key that may be sent to each."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal
from urllib.parse import urlsplit

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.provider_kinds import KINDS
from headrace.config.project import ProjectSettings, ProviderSettings
from headrace.security.secrets import Secrets, is_sensitive

KeySource = Literal["store", "environment", "settings"]


_BUILT_IN = [name for name, kind in KINDS.items() if kind.is_built_in]
_ALWAYS_LISTED = ("openai", "anthropic", "gemini", "azure", "local")
_BY_HOST = {
    urlsplit(kind.address).netloc: name
    for name, kind in KINDS.items()
    if kind.client in ("compatible:NamedClient", "compatible:VendorClient", "ollama:OllamaClient")
} | {"localhost:11434": "ollama"}
"""The kinds that take the place of `openai-compatible` at their own addresses."""
_REGION_VARIABLES = {
    "bedrock": "AWS_REGION",
    "bedrock-mantle": "AWS_REGION",
    "vertex": "GOOGLE_CLOUD_LOCATION",
}
_ADDED_BY_SDK = {"anthropic": "/v1", "mistral": "/v1", "groq": "/openai/v1"}
"""What these SDKs add to the address themselves."""
_BARE_NAME = re.compile(r"(?P<openai>gpt-|chatgpt-|o\d+(-|$))|(?P<anthropic>claude-)|(?P<gemini>gemini-)")
_GEMINI_IDS = {"gemini-3-pro": "gemini-3-pro-preview", "gemini-3-flash": "gemini-3-flash-preview"}


@dataclass(frozen=True)
class ProviderInfo:
    name: str
    kind: str
    address: str
    """The base URL in effect. Empty for a local provider, and for one whose address is not set."""
    key_source: KeySource | None


@dataclass(frozen=True)
class Endpoint:
    """The address and the key with which a provider is called at this moment."""

    provider: str
    kind: str
    address: str
    key: str | None = field(repr=False)
    headers: dict[str, str] = field(default_factory=dict, repr=False)
    body: dict[str, Any] = field(default_factory=dict)
    region: str | None = None
    project: str | None = None


class Catalog:
    def __init__(self, settings: ProjectSettings, secrets: Secrets) -> None:
        self._default_model = settings.model
        self._providers = dict.fromkeys(_BUILT_IN, ProviderSettings()) | settings.providers
        self._configured = settings.providers.keys()
        self._secrets = secrets

    def expand(self, setting: str | None) -> str:
        return self._secrets.expand(setting or self._default_model or "")

    def expand_headers(self, written: dict[str, str]) -> dict[str, str]:
        headers = {name: self._secrets.expand(value).strip() for name, value in written.items()}
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable()):
                raise _misconfigured(f'The value of the header "{name}" contains an invalid character.')
            if is_sensitive(name):
                self._secrets.hide(value)
        return headers

    def resolve(self, name: str) -> tuple[str, str]:
        if not name:
            raise _misconfigured(
                'No model is named. Set "model" on the node or in headrace.yaml, as provider:model.'
            )
        provider, colon, model_id = (part.strip() for part in name.partition(":"))
        if not colon and (bare := _BARE_NAME.match(name.lower())):
            provider, model_id = str(bare.lastgroup), name.lower()
        if not model_id:
            raise _misconfigured(f'Write the model "{name}" as provider:model. {self._named_providers}')
        kind = self.kind(provider)
        # A provider's node adds the prefix, and the setting's variable may also contain it.
        if provider == kind:
            model_id = model_id.removeprefix(f"{provider}:")
        if kind == "anthropic" and model_id.startswith("claude-"):
            model_id = model_id.replace(".", "-")
        elif kind == "gemini":
            model_id = _GEMINI_IDS.get(model_id, model_id.removeprefix("models/"))
        return provider, model_id

    def kind(self, provider: str) -> str:
        if provider not in self._providers:
            raise _misconfigured(
                f'There is no provider "{provider}".{did_you_mean(provider, self._providers)} '
                f"{self._named_providers} "
                'Add others under "providers" in headrace.yaml.'
            )
        kind = self._providers[provider].kind or provider
        if kind not in KINDS:
            raise _misconfigured(
                f'The provider "{provider}" needs a "kind" in headrace.yaml: one of {", ".join(KINDS)}.'
            )
        return kind

    def providers(self, *, unused_too: bool) -> list[ProviderInfo]:
        used = {*_ALWAYS_LISTED, *self._configured}
        names = [name for name in self._providers if unused_too or name in used or self._key_source(name)]
        return [self._describe(provider) for provider in names]

    @property
    def _named_providers(self) -> str:
        return f"The providers are {', '.join(sorted(self._providers))}."

    def endpoint(self, provider: str, candidate_key: str | None = None) -> Endpoint:
        kind, address = self.kind(provider), self._address(provider)
        if not address:
            if "{region}" in KINDS[kind].address:
                remedy = f"in headrace.yaml, or set {_REGION_VARIABLES[kind]}"
                raise _misconfigured(f'Give the provider "{provider}" a "region" {remedy}.')
            variable = ", or set AZURE_OPENAI_ENDPOINT" if provider == "azure" else ""
            raise _misconfigured(f'Give the provider "{provider}" a "baseUrl" in headrace.yaml{variable}.')
        key = (self._key(provider, address) if candidate_key is None else candidate_key).strip()
        settings = self._providers[provider]
        # Without a key, a cloud's SDK uses this machine's own credentials, which must not go to another address.
        if not key and (
            KINDS[kind].needs_key or (kind in _REGION_VARIABLES and settings.base_url and provider != kind)
        ):
            variable = f" or set {KINDS[kind].key_variable}" if provider == kind else ""
            raise _misconfigured(
                f'The provider "{provider}" has no API key. Run "headrace keys set {provider}"{variable}.'
            )
        if not (key.isascii() and key.isprintable()):
            raise _misconfigured(
                f'The API key for "{provider}" contains an invalid character. Copy it again.'
            )
        return Endpoint(
            provider,
            _own_kind(address) if kind == "openai-compatible" else kind,
            address,
            self._secrets.hide(key) or None,
            self.expand_headers(settings.extra_headers),
            settings.extra_body,
            self._region(provider),
            settings.project and self._secrets.expand(settings.project),
        )

    def _region(self, provider: str) -> str | None:
        if (variable := _REGION_VARIABLES.get(self.kind(provider))) is None:
            return None
        region = self._secrets.expand(self._providers[provider].region or "") or os.environ.get(variable)
        if region and not re.fullmatch(r"[a-z0-9-]+", region):  # It becomes a part of the address.
            raise _misconfigured(f'The region of the provider "{provider}" must look like eu-west-1.')
        return region

    def _describe(self, provider: str) -> ProviderInfo:
        try:
            address = self._address(provider)
        except HeadraceError:  # One provider's unset variable must not hide the others; a call reports it.
            address = ""
        return ProviderInfo(provider, self.kind(provider), address, self._key_source(provider))

    def _address(self, provider: str) -> str:
        kind, written = self.kind(provider), self._providers[provider].base_url
        if written:
            written = self._secrets.expand(written)
        elif provider == "azure":
            written = os.environ.get("AZURE_OPENAI_ENDPOINT")
        if written:
            return _base_url(provider, kind, written)
        if "{region}" not in (address := KINDS[kind].address):
            return address
        return address.format(region=region) if (region := self._region(provider)) else ""

    def _key_source(self, provider: str) -> KeySource | None:
        if self._providers[provider].api_key:
            return "settings"
        if provider in self._secrets.keys.names():
            return "store"
        if provider == self.kind(provider) and os.environ.get(KINDS[provider].key_variable):
            return "environment"
        return None

    def _key(self, provider: str, address: str) -> str:
        source = self._key_source(provider)
        if source == "settings":
            return self._secrets.expand(self._providers[provider].api_key or "")
        if source == "environment":
            return os.environ[KINDS[provider].key_variable]
        stored = self._secrets.keys.get(provider)
        if stored and stored.address != address:
            raise _misconfigured(
                f'The key for "{provider}" was stored for {stored.address or "no address"}, so it is not '
                f"sent to {address}. If that address is right, store the key again with: "
                f"headrace keys set {provider}"
            )
        return stored.value if stored else ""


@lru_cache(maxsize=256)
def _base_url(provider: str, kind: str, written: str) -> str:
    """Normalise an address for the provider's SDK, whether or not it was written with the API's version."""
    address = written.strip().rstrip("/")
    try:
        url = urlsplit(address)
        valid = url.scheme in ("http", "https") and url.hostname and url.port != 0 and url.username is None
    except ValueError:
        valid = False
    if not valid:
        raise _misconfigured(
            f'The "baseUrl" of the provider "{provider}" must look like https://host/path or '
            "http://host:port/path, with no user name or password in it."
        )
    if kind in ("gemini", "vertex", "bedrock"):
        return re.sub(r"/v1(beta1?)?$", "", address)
    if kind in _ADDED_BY_SDK:
        return address.removesuffix(_ADDED_BY_SDK[kind]).removesuffix("/v1")
    if kind == "cloudflare" or address == KINDS[kind].address:
        return address
    if kind == "azure":
        return address.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"
    return address if url.path else f"{address}/v1"


@lru_cache(maxsize=256)
def _own_kind(address: str) -> str:
    return _BY_HOST.get(urlsplit(address).netloc, "openai-compatible")


def _misconfigured(message: str) -> HeadraceError:
    return HeadraceError("model_config", message)
