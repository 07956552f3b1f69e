"""The settings that name a model, and those that add to its requests."""

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, WithJsonSchema

from headrace.config.settings import Settings

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_OWN_FIELDS = ("model", "messages", "input", "contents", "stream")


def join_models(names: Any) -> Any:
    """A list of models becomes one text with commas, which is also how a variable or an option holds one."""
    if not isinstance(names, list | tuple):
        return names
    if not names or not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("write a model, or a list of models to try in order, each as provider:model")
    return ", ".join(names)


def split_models(names: str) -> list[str]:
    return [name.strip() for name in names.split(",")]


def _check_headers(headers: dict[str, str]) -> dict[str, str]:
    for name, value in headers.items():
        if not (_HEADER_NAME.fullmatch(name) and value.isascii() and value.isprintable()):
            raise ValueError(
                f'"{name}" is not a valid header. Use ASCII on one line, with no space in the name'
            )
    return headers


def _check_body(body: dict[str, Any]) -> dict[str, Any]:
    if own := [name for name in _OWN_FIELDS if name in body]:
        raise ValueError(f'"{own[0]}" cannot be replaced, because Headrace writes it for each request')
    return body


ModelNames = Annotated[
    str,
    BeforeValidator(join_models),
    WithJsonSchema({"type": ["string", "array"], "items": {"type": "string"}}),
]
"""`provider:model`, or a list of them in order of fallback."""


class RequestExtras(Settings):
    extra_headers: Annotated[dict[str, str], AfterValidator(_check_headers)] = Field(default_factory=dict)
    """More HTTP headers for each request to the model. A value may hold `${secret.NAME}` or `${env.NAME}`."""
    extra_body: Annotated[dict[str, Any], AfterValidator(_check_body)] = Field(default_factory=dict)
    """More fields for the body of each request to the model, as the provider names them."""
