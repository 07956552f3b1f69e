"""Finds the Headrace model for one that an imported file names."""

from headrace.importers.bundle import Bundle
from headrace.importers.translation import Unsupported
from headrace.starters import HOSTED_MODELS

_COMPATIBLE = {
    "deepseek": "https://api.deepseek.com/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "groq": "https://api.groq.com/openai/v1",
    "cerebras": "https://api.cerebras.ai/v1",
    "mistral": "https://api.mistral.ai/v1",
}


def model_for(bundle: Bundle, provider: str, name: str, key: str = "") -> str | None:
    """`provider:name`, or None for the project's own. The provider is declared if need be."""
    usual = HOSTED_MODELS.get(f"{provider.upper()}_API_KEY")
    if not name and bundle.project.settings.model:
        return None
    if provider in _COMPATIBLE:
        bundle.declare("providers", provider, {"kind": "openai-compatible", "baseUrl": _COMPATIBLE[provider]})
    elif not usual and provider not in ("azure", *bundle.project.settings.providers):
        raise Unsupported(f'Its provider "{provider}" is not under providers in headrace.yaml.')
    bundle.provider_key(provider, key)
    if name:
        return f"{provider}:{name}"
    bundle.settings.setdefault("model", usual or HOSTED_MODELS["OPENAI_API_KEY"])
    bundle.report.add(
        "todo", f"The file names no model, so headrace.yaml names {bundle.settings['model']}. Check it."
    )
    return None
