import pytest

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelChoice, Request
from headrace.config.project import ProjectSettings
from headrace.llm.models import Models
from headrace.security.keys import KeyStore
from headrace.security.secrets import Secrets
from tests.mock_models import MockModels

KEY = "sk-test-0123456789"
HOSTED = ["openai", "azure", "anthropic", "gemini"]
MODELS = ["gpt-4o", "azure:prod", "claude-sonnet-4.5", "gemini-2.0-flash", "plant:llama3:8b"]


def user(text, **more):
    return {"role": "user", "content": text, **more}


def assistant(text):
    return {"role": "assistant", "content": text}


def ask(model, *messages, choice=None, **more):
    return Request(ModelChoice(model, **(choice or {})), messages or [user("Hello")], **more)


async def failure(call):
    with pytest.raises(HeadraceError) as caught:
        await call
    return caught.value


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("OPENAI", "AZURE_OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.delenv(f"{name}_API_KEY", raising=False)
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    monkeypatch.setenv("HEADRACE_MASTER_KEY", "only for tests")


@pytest.fixture
async def mock():
    async with MockModels() as mock:
        yield mock


@pytest.fixture
def secrets(tmp_path):
    return Secrets(KeyStore(tmp_path / "keys.json"))


@pytest.fixture
async def open_models(secrets):
    opened = []

    def open_models(model=None, **providers):
        opened.append(
            Models(ProjectSettings.model_validate({"model": model, "providers": providers}), secrets)
        )
        return opened[-1]

    yield open_models
    for models in opened:
        await models.close()


@pytest.fixture
def providers(mock, monkeypatch):
    monkeypatch.setenv("TEST_KEY", KEY)
    at_mock = {"baseUrl": mock.url, "apiKey": "${env.TEST_KEY}"}
    return dict.fromkeys(HOSTED, at_mock) | {"plant": {"kind": "openai-compatible", **at_mock}}


@pytest.fixture
def models(open_models, providers):
    return open_models(**providers)


@pytest.fixture(params=MODELS)
def model(request):
    return request.param


@pytest.fixture(params=["whole", "streamed"])
def on_token(request):
    return None if request.param == "whole" else lambda token: None
