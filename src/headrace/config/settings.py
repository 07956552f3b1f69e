"""The base of every settings model, and the field types that they share."""

import re
from functools import cache
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    WithJsonSchema,
    model_validator,
)
from pydantic.alias_generators import to_camel

_SECONDS_IN = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*", re.IGNORECASE)


class Settings(BaseModel):
    """Fields are camelCase in files. The docstring under a field is its help in the editor and the docs."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        extra="forbid",
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        defer_build=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _match_choices_in_any_case(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for key, choices in _choices_of(cls).items():
            if isinstance(given.get(key), str):
                given = given | {key: choices.get(given[key].strip().casefold(), given[key])}
        return given


@cache
def _choices_of(model: type[BaseModel]) -> dict[str, dict[str, Any]]:
    """For each field with fixed choices, those choices by their lower-case spelling."""
    found = {}
    for name, field in model.model_fields.items():
        for form in (field.annotation, *get_args(field.annotation)):
            if get_origin(form) is Literal:
                found[field.alias or name] = {str(choice).casefold(): choice for choice in get_args(form)}
    return found


def to_seconds(duration: Any) -> Any:
    if not isinstance(duration, str):
        return duration
    if duration.strip() and not _DURATION_PART.sub("", duration).strip():
        return sum(float(n) * _SECONDS_IN[unit.lower()] for n, unit in _DURATION_PART.findall(duration))
    try:
        return float(duration)
    except ValueError:
        raise ValueError(
            f'"{duration}" is not a duration. Write seconds, or text such as 20s, 5m or 2h'
        ) from None


def _check_json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    from jsonschema import Draft202012Validator, SchemaError

    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"this is not a valid JSON Schema: {error.message}") from None
    return schema


Duration = Annotated[
    float,
    Field(ge=0),
    BeforeValidator(to_seconds),
    WithJsonSchema({"type": ["number", "string"], "format": "duration-text"}),
]
JsonSchema = Annotated[dict[str, Any], AfterValidator(_check_json_schema)]
