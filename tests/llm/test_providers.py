"""Names, addresses, keys and model lists."""

import subprocess
import sys

import pytest

from headrace.common.errors import HeadraceError
from headrace.llm.models import ProviderInfo
from headrace.security.keys import Key, KeyStore
from tests.llm.conftest import HOSTED, KEY, ask
from tests.mock_models import Fail


def described(models, name):
    return next(provider for provider in models.providers() if provider.name == name)


def headers(request):
    return str(list(request.headers.items()))


def test_importing_is_cheap():
    code = "import sys, headrace.llm.models; assert not {'pydantic_ai', 'aiohttp'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (None, ("plant", "qwen3:8b")),
        ("gpt-5.2", ("openai", "gpt-5.2")),
        (" GPT-4o ", ("openai", "gpt-4o")),
        ("o3", ("openai", "o3")),
        ("anthropic:claude-opus-4.5", ("anthropic", "claude-opus-4-5")),
        ("gemini-2.5-pro", ("gemini", "gemini-2.5-pro")),
        ("plant:anthropic/claude-opus-4.5", ("plant", "anthropic/claude-opus-4.5")),
        ("local:some/model", ("local", "some/model")),
    ],
)
async def test_resolve(open_models, name, expected):
    assert open_models("plant:qwen3:8b", plant={"kind": "openai-compatible"}).resolve(name) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (None, "No model is named"),
        ("llama3", "provider:model"),
        ("openai:", "provider:model"),
        ("opnai:gpt-5", 'Did you mean "openai"'),
        ("kindless:x", 'needs a "kind"'),
        ("azure:prod", "AZURE_OPENAI_ENDPOINT"),
        ("schemeless:x", "must look like"),
        ("openai:gpt-4o", "headrace keys set openai"),
    ],
)
async def test_misconfiguration(open_models, mock, name, message):
    schemeless = {"kind": "openai-compatible", "baseUrl": mock.url.removeprefix("http://")}
    models = open_models(kindless={}, schemeless=schemeless, openai={"baseUrl": mock.url})
    with pytest.raises(HeadraceError, match=message) as caught:
        await models.complete(ask(name))
    assert caught.value.code == "model_config"


@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
async def test_base_url_with_or_without_the_version(open_models, providers, mock, model, ending):
    models = open_models(
        **{name: entry | {"baseUrl": mock.url + ending} for name, entry in providers.items()}
    )
    assert (await models.complete(ask(model)))["message"]["content"] == "ok"


async def test_azure_comes_from_the_environment(open_models, mock, monkeypatch, secrets):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", mock.url)
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", f"{KEY}\r\n")
    models = open_models()
    await models.complete(ask("azure:prod"))
    assert described(models, "azure") == ProviderInfo(
        "azure", "azure", f"{mock.url}/openai/v1", "environment"
    )
    assert mock.requests[0].headers["Authorization"] == f"Bearer {KEY}"
    assert secrets.scrub(KEY) == "[redacted]"


async def test_a_key_stored_or_removed_applies_to_the_next_call(open_models, mock, monkeypatch, secrets):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "from-environment")
    models = open_models(anthropic={"baseUrl": mock.url})
    await models.prepare("claude-haiku-4.5")
    secrets.keys.set("anthropic", Key("from-store", described(models, "anthropic").address))
    assert described(models, "anthropic").key_source == "store"
    await models.complete(ask("claude-haiku-4.5"))
    secrets.keys.remove("anthropic")
    await models.complete(ask("claude-haiku-4.5"))
    assert "from-store" in headers(mock.requests[0]) and "from-environment" not in headers(mock.requests[0])
    assert "from-environment" in headers(mock.requests[1])


async def test_a_stored_key_stays_with_its_address(open_models, mock, secrets):
    secrets.keys.set("openai", Key(KEY, f"{mock.url}/earlier"))
    with pytest.raises(HeadraceError, match="store the key again"):
        await open_models(openai={"baseUrl": mock.url}).complete(ask("gpt-4o"))
    assert not mock.requests


async def test_the_environment_is_only_for_the_provider_of_that_name(open_models, mock, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "ANTHROPIC_AUTH_TOKEN"):
        monkeypatch.setenv(name, KEY)
    for name in ("OPENAI", "ANTHROPIC"):
        monkeypatch.setenv(f"{name}_CUSTOM_HEADERS", f"X-Gateway-Key: {KEY}")
    models = open_models(
        plant={"kind": "openai-compatible", "baseUrl": mock.url},
        twin={"kind": "openai", "baseUrl": mock.url},
        relay={"kind": "anthropic", "baseUrl": mock.url, "apiKey": "relay-key"},
    )
    await models.complete(ask("plant:llama3"))
    await models.complete(ask("relay:llama3"))
    with pytest.raises(HeadraceError, match="has no API key"):
        await models.complete(ask("twin:gpt-4o"))
    assert "Authorization" not in mock.requests[0].headers
    assert not any(KEY in headers(request) for request in mock.requests)


@pytest.mark.parametrize("provider", [*HOSTED, "plant"])
async def test_listing_models_reads_every_page_and_tests_a_key(models, mock, provider):
    assert await models.list_models(provider) == ["model-a", "model-b", "model-c"]
    mock.script(Fail(401))
    with pytest.raises(HeadraceError, match="refused the API key"):
        await models.list_models(provider, "candidate-key")
    assert "candidate-key" in headers(mock.requests[-1]) and KEY not in headers(mock.requests[-1])


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}'])
def test_a_damaged_key_store_is_named(tmp_path, content):
    (tmp_path / "keys.json").write_text(content)
    with pytest.raises(HeadraceError, match=r"keys\.json is damaged"):
        KeyStore(tmp_path / "keys.json")
