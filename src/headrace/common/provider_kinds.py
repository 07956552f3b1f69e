"""The kinds of model provider. Settings, secrets and the model clients all follow from this table."""

from typing import NamedTuple


class ProviderKind(NamedTuple):
    client: str
    """Its class, as `module:Class` in `llm/providers`."""
    address: str = ""
    """Empty if the project must give one. `{region}` stands for the provider's region."""
    key_variable: str = ""
    """Read only for the provider that is named after this kind."""
    needs_key: bool = True
    is_built_in: bool = True
    """Every project has a provider with this name."""
    extra: tuple[str, str] | None = None
    """The extra that installs its SDK, and that SDK's module."""


def _on_openai_sdk(address: str, key_variable: str, *, needs_key: bool = True) -> ProviderKind:
    """A provider that pydantic-ai knows by the same name, and reaches with OpenAI's SDK."""
    return ProviderKind("compatible:NamedClient", address, key_variable, needs_key)


KINDS = {
    "openai": ProviderKind("openai:ResponsesClient", "https://api.openai.com/v1", "OPENAI_API_KEY"),
    "anthropic": ProviderKind("anthropic:AnthropicClient", "https://api.anthropic.com", "ANTHROPIC_API_KEY"),
    "gemini": ProviderKind(
        "gemini:GeminiClient", "https://generativelanguage.googleapis.com", "GEMINI_API_KEY"
    ),
    "azure": ProviderKind("openai:ResponsesClient", key_variable="AZURE_OPENAI_API_KEY"),
    "openai-compatible": ProviderKind("compatible:CompatibleClient", needs_key=False, is_built_in=False),
    "local": ProviderKind("compatible:LocalClient"),
    "alibaba": _on_openai_sdk("https://dashscope-intl.aliyuncs.com/compatible-mode/v1", "ALIBABA_API_KEY"),
    "bedrock": ProviderKind(
        "bedrock:BedrockClient",
        "https://bedrock-runtime.{region}.amazonaws.com",
        "AWS_BEARER_TOKEN_BEDROCK",
        needs_key=False,
        extra=("bedrock", "boto3"),
    ),
    "bedrock-mantle": _on_openai_sdk(
        "https://bedrock-mantle.{region}.api.aws/v1", "AWS_BEARER_TOKEN_BEDROCK"
    ),
    "cerebras": _on_openai_sdk("https://api.cerebras.ai/v1", "CEREBRAS_API_KEY"),
    "cloudflare": ProviderKind("own_sdk:OwnSdkClient", key_variable="CLOUDFLARE_API_TOKEN"),
    "cohere": ProviderKind("compatible:VendorClient", "https://api.cohere.ai/compatibility/v1", "CO_API_KEY"),
    "crusoe": _on_openai_sdk("https://api.inference.crusoecloud.com/v1", "CRUSOE_API_KEY"),
    "deepseek": _on_openai_sdk("https://api.deepseek.com/v1", "DEEPSEEK_API_KEY"),
    "fireworks": _on_openai_sdk("https://api.fireworks.ai/inference/v1", "FIREWORKS_API_KEY"),
    "github-copilot": _on_openai_sdk("https://api.githubcopilot.com", "GITHUB_COPILOT_API_KEY"),
    "groq": ProviderKind("groq:GroqClient", "https://api.groq.com", "GROQ_API_KEY", extra=("groq", "groq")),
    "heroku": _on_openai_sdk("https://us.inference.heroku.com/v1", "HEROKU_INFERENCE_KEY"),
    "huggingface": ProviderKind(
        "compatible:CompatibleClient", "https://router.huggingface.co/v1", "HF_TOKEN"
    ),
    "litellm": _on_openai_sdk("", "LITELLM_API_KEY", needs_key=False),
    "meta": _on_openai_sdk("https://api.meta.ai/v1", "META_API_KEY"),
    "mistral": ProviderKind(
        "own_sdk:OwnSdkClient", "https://api.mistral.ai", "MISTRAL_API_KEY", extra=("mistral", "mistralai")
    ),
    "moonshotai": _on_openai_sdk("https://api.moonshot.ai/v1", "MOONSHOTAI_API_KEY"),
    "nebius": _on_openai_sdk("https://api.studio.nebius.com/v1", "NEBIUS_API_KEY"),
    "ollama": ProviderKind(
        "ollama:OllamaClient", "http://127.0.0.1:11434/v1", "OLLAMA_API_KEY", needs_key=False
    ),
    "openrouter": _on_openai_sdk("https://openrouter.ai/api/v1", "OPENROUTER_API_KEY"),
    "otari": _on_openai_sdk("https://api.otari.ai/api/v1", "OTARI_API_KEY"),
    "ovhcloud": _on_openai_sdk("https://oai.endpoints.kepler.ai.cloud.ovh.net/v1", "OVHCLOUD_API_KEY"),
    "sambanova": _on_openai_sdk("https://api.sambanova.ai/v1", "SAMBANOVA_API_KEY"),
    "snowflake": _on_openai_sdk("", "SNOWFLAKE_TOKEN"),
    "stav": _on_openai_sdk("https://api.stav.ai/v1", "STAV_API_KEY"),
    "together": _on_openai_sdk("https://api.together.xyz/v1", "TOGETHER_API_KEY"),
    "vercel": _on_openai_sdk("https://ai-gateway.vercel.sh/v1", "VERCEL_AI_GATEWAY_API_KEY"),
    "vertex": ProviderKind("gemini:VertexClient", "https://aiplatform.googleapis.com", needs_key=False),
    "vllm": _on_openai_sdk("", "VLLM_API_KEY", needs_key=False),
    "xai": ProviderKind("compatible:VendorClient", "https://api.x.ai/v1", "XAI_API_KEY"),
    "zai": _on_openai_sdk("https://api.z.ai/api/paas/v4", "ZAI_API_KEY"),
}
