"""Tool and output schemas, as providers take them."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from headrace.common.messages import Request
from headrace.common.values import to_json, to_text

_TOOL_SETS_KEPT = 256


class FitsToolsOnce(Model):
    """Remembers how a set of tools was rewritten for the provider, which can cost more than the call."""

    @cached_property
    def _fitted(self) -> dict[bytes, list[ToolDefinition]]:
        return {}

    def customize_request_parameters(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        fit = super().customize_request_parameters
        key = to_json([(t.name, t.description, t.parameters_json_schema) for t in parameters.function_tools])
        if key not in self._fitted:
            if len(self._fitted) == _TOOL_SETS_KEPT:
                self._fitted.clear()
            self._fitted[key] = fit(parameters).function_tools
        return replace(fit(replace(parameters, function_tools=[])), function_tools=self._fitted[key])


def wants_json(request: Request) -> bool:
    return request.output_schema is not None or request.choice.response_format == "json_object"


def json_instruction(request: Request) -> str:
    """Some providers have no JSON mode, and OpenAI refuses to use its own unless the prompt asks for JSON."""
    if not wants_json(request):
        return ""
    schema = request.output_schema
    shape = f"JSON that fits this JSON Schema: {to_text(schema)}" if schema else "one JSON object."
    return f"With no other text and no Markdown fence, answer with {shape}"


def to_parameters(request: Request, model: Model, *, json_mode: bool) -> ModelRequestParameters:
    parameters = ModelRequestParameters(
        function_tools=[
            # Strict mode would change what the schema means. Arguments are validated here anyway.
            ToolDefinition(
                name=tool.name,
                description=tool.description,
                parameters_json_schema=tool.parameters,
                strict=False,
            )
            for tool in request.tools
        ],
        allow_text_output=not (request.must_call_tool and request.tools),
    )
    schema = request.output_schema or {"type": "object"}
    if json_mode and wants_json(request) and schema.get("type") == "object":  # It writes only objects.
        enforced = model.profile.get("supports_json_schema_output") and not _has_free_keys(schema)
        parameters.output_mode = "native" if enforced else "prompted"
        parameters.output_object = OutputObjectDefinition(schema, name="reply")
        parameters.prompted_output_template = False
    return parameters


def _has_free_keys(schema: Any) -> bool:
    """A provider that enforces a schema allows only the keys that it names, so a map would stay empty."""
    if isinstance(schema, list):
        return any(map(_has_free_keys, schema))
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    unnamed = "object" in (kind if isinstance(kind, list) else [kind]) and not schema.get("properties")
    free = unnamed or schema.get("additionalProperties") or schema.get("patternProperties")
    return bool(free) or _has_free_keys(list(schema.values()))
