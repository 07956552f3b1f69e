"""What providers have announced about the end of their models, as pydantic-ai records it."""

from datetime import date
from functools import cache
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pydantic_ai.profiles import ModelDeprecation

_LIBRARY_NAMES = {"openai": "openai", "anthropic": "anthropic", "gemini": "google", "vertex": "google-cloud"}
"""The kinds whose dates the library has. Azure and Bedrock serve the same models on schedules of their own."""


def notice(kind: str, model_id: str) -> str | None:
    if kind not in _LIBRARY_NAMES:
        return None
    from pydantic_ai.models import infer_model

    profile = infer_model(f"{_LIBRARY_NAMES[kind]}:{model_id}", _idle_provider).profile
    return describe(model_id, deprecation) if (deprecation := profile.get("deprecation")) else None


@cache
def _idle_provider(name: str) -> Any:
    """A provider that is never called. With a key, it looks for no credentials."""
    from pydantic_ai.providers import infer_provider_class

    provider_class: Any = infer_provider_class(name)
    return provider_class(api_key="unused")


def describe(model_id: str, deprecation: "ModelDeprecation") -> str:
    if (day := deprecation.retirement_date) is None:
        state = "is deprecated"
    else:
        state = f"was retired on {day}" if day <= date.today() else f"will be retired on {day}"
    remedy = f"Use {deprecation.replacement} instead." if deprecation.replacement else "Choose another model."
    return f'The model "{model_id}" {state}. {remedy}'
