"""A project's model providers: their addresses, and the API key that may be sent to each."""

import os
import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal
from urllib.parse import urlsplit

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.provider_kinds import KINDS
from headrace.config.project import ProjectSettings, ProviderSettings
from headrace.security.secrets import Secrets

KeySource = Literal["store", "environment", "settings"]


_BUILT_IN = [name for name, kind in KINDS.items() if kind.is_built_in]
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


class Catalog:
    def __init__(self, settings: ProjectSettings, secrets: Secrets) -> None:
        self._default_model = settings.model
        self._providers = dict.fromkeys(_BUILT_IN, ProviderSettings()) | settings.providers
        self._secrets = secrets

    def expand(self, setting: str | None) -> str:
        return self._secrets.expand(setting or self._default_model or "")

    def resolve(self, model: str | None) -> tuple[str, str]:
        name = (model or self.expand(None)).strip()
        if not name:
            raise _misconfigured(
                'No model is named. Set "model" on the node or in headrace.yaml, as provider:model.'
            )
        provider, colon, model_id = (part.strip() for part in name.partition(":"))
        if not colon and (bare := _BARE_NAME.match(name.lower())):
            provider, model_id = str(bare.lastgroup), name.lower()
        if not model_id:
            raise _misconfigured(
                f'Write the model "{name}" as provider:model. The providers are {", ".join(self._providers)}.'
            )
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
                f"The providers are {', '.join(self._providers)}. "
                'Add others under "providers" in headrace.yaml.'
            )
        kind = self._providers[provider].kind or provider
        if kind not in KINDS:
            raise _misconfigured(
                f'The provider "{provider}" needs a "kind" in headrace.yaml: one of {", ".join(KINDS)}.'
            )
        return kind

    def providers(self) -> list[ProviderInfo]:
        return [self._describe(provider) for provider in self._providers]

    def endpoint(self, provider: str, candidate_key: str | None = None) -> Endpoint:
        kind, address = self.kind(provider), self._address(provider)
        if not address:
            variable = ", or set AZURE_OPENAI_ENDPOINT" if provider == "azure" else ""
            raise _misconfigured(f'Give the provider "{provider}" a "baseUrl" in headrace.yaml{variable}.')
        key = (self._key(provider, address) if candidate_key is None else candidate_key).strip()
        if not key and kind != "openai-compatible":
            variable = f" or set {KINDS[kind].key_variable}" if provider == kind else ""
            raise _misconfigured(
                f'The provider "{provider}" has no API key. Run "headrace keys set {provider}"{variable}.'
            )
        if not (key.isascii() and key.isprintable()):
            raise _misconfigured(
                f'The API key for "{provider}" contains an invalid character. Copy it again.'
            )
        return Endpoint(provider, kind, address, self._secrets.hide(key) or None)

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
        return _base_url(provider, kind, written) if written else KINDS[kind].address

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
    if kind in ("anthropic", "gemini"):
        return address.removesuffix("/v1").removesuffix("/v1beta")
    if kind == "azure":
        return address.removesuffix("/v1").removesuffix("/openai") + "/openai/v1"
    return address if url.path else f"{address}/v1"


def _misconfigured(message: str) -> HeadraceError:
    return HeadraceError("model_config", message)
