"""Converts tool and output schemas to the form that providers accept."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from pydantic_ai.messages import InstructionPart
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.output import OutputObjectDefinition
from pydantic_ai.tools import ToolDefinition

from headrace.common.messages import Request
from headrace.common.values import to_json, to_text

_TOOL_SETS_KEPT = 256


class CachesToolSchemas(Model):
    """Caches how a set of tools was rewritten for the provider, because the rewriting can cost more than the call."""

    @cached_property
    def _tool_cache(self) -> dict[bytes, list[ToolDefinition]]:
        return {}

    def customize_request_parameters(self, parameters: ModelRequestParameters) -> ModelRequestParameters:
        fit = super().customize_request_parameters
        if not parameters.function_tools:  # Then only an output schema can need rewriting.
            return fit(parameters) if parameters.output_object else parameters
        key = to_json([(t.name, t.description, t.parameters_json_schema) for t in parameters.function_tools])
        if key not in self._tool_cache:
            if len(self._tool_cache) == _TOOL_SETS_KEPT:
                self._tool_cache.clear()
            self._tool_cache[key] = fit(parameters).function_tools
        return replace(fit(replace(parameters, function_tools=[])), function_tools=self._tool_cache[key])


def wants_json(request: Request) -> bool:
    return request.output_schema is not None or request.choice.response_format == "json_object"


def json_instruction(request: Request) -> str:
    """The instruction to answer in JSON.

    Some providers have no JSON mode, and OpenAI's works only if the prompt asks for JSON.
    """
    if not wants_json(request):
        return ""
    schema = request.output_schema
    shape = f"JSON that fits this JSON Schema: {to_text(schema)}" if schema else "one JSON object."
    return f"With no other text and no Markdown fence, answer with {shape}"


def to_instructions(request: Request, context: str, *, apart: bool) -> list[InstructionPart]:
    """The system prompt. With `apart`, the context is a part of its own, so that what comes before can be cached."""
    stable = _join(request.instructions, json_instruction(request))
    parts = (
        [InstructionPart(stable), InstructionPart(context, dynamic=True)]
        if apart
        else [InstructionPart(_join(stable, context))]
    )
    return [part for part in parts if part.content.strip()]


def _join(*paragraphs: str) -> str:
    return "\n\n".join(paragraph for paragraph in paragraphs if paragraph.strip())


def to_parameters(
    request: Request, model: Model, schema: dict[str, Any] | None, *, json_mode: bool
) -> ModelRequestParameters:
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
    schema = schema or {"type": "object"}
    # JSON mode produces only objects.
    if json_mode and wants_json(request) and schema.get("type") == "object":
        enforced = model.profile.get("supports_json_schema_output") and not _has_free_keys(schema)
        if not enforced and not model.profile.get("supports_json_object_output"):
            return parameters
        parameters.output_mode = "native" if enforced else "prompted"
        parameters.output_object = OutputObjectDefinition(schema, name="reply")
        parameters.prompted_output_template = False
    return parameters


def _has_free_keys(schema: Any) -> bool:
    """Whether the schema allows keys that it does not name.

    A provider that enforces it would leave such a map empty.
    """
    if isinstance(schema, list):
        return any(map(_has_free_keys, schema))
    if not isinstance(schema, dict):
        return False
    kind = schema.get("type")
    unnamed = "object" in (kind if isinstance(kind, list) else [kind]) and not schema.get("properties")
    free = unnamed or schema.get("additionalProperties") or schema.get("patternProperties")
    return bool(free) or _has_free_keys(list(schema.values()))
