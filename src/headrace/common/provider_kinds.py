"""The kinds of model provider. Settings, secrets and the model clients all follow from this table."""

from typing import NamedTuple


class ProviderKind(NamedTuple):
    client: str
    """Its class, as `module:Class` in `llm/providers`."""
    address: str = ""
    key_variable: str = ""
    """Read only for the provider that is named after this kind."""
    is_built_in: bool = True
    """Every project has a provider with this name."""


KINDS = {
    "openai": ProviderKind("openai:ResponsesClient", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ProviderKind("anthropic:AnthropicClient", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "gemini": ProviderKind(
        "gemini:GeminiClient", "https://generativelanguage.googleapis.com", "GEMINI_API_KEY"
    ),
    "azure": ProviderKind("openai:ResponsesClient", key_variable="AZURE_OPENAI_API_KEY"),
    "openai-compatible": ProviderKind("openai:ChatClient", is_built_in=False),
    "local": ProviderKind("openai:LocalClient"),
}
