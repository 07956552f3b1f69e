"""The JSON Schema of a flow file, for text editors."""

from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from headrace.flow.graph import Catalog
from headrace.flow.schema import EdgeSettings, FlowSettings


def flow_schema(catalog: Catalog) -> dict[str, Any]:
    models: list[type[BaseModel]] = [
        FlowSettings,
        EdgeSettings,
        *(node.settings_model for node in catalog.values()),
    ]
    references, shared = models_json_schema([(model, "validation") for model in dict.fromkeys(models)])
    by_type = [
        {
            "if": {"properties": {"type": {"const": name}, "triggerType": {"const": "manual"}}},
            "then": references[node.settings_model, "validation"],
        }
        for name, node in catalog.items()
    ]
    any_node = {
        "type": "object",
        "required": ["type", "name"],
        "properties": {"type": {"enum": sorted(catalog)}},
    }
    flow = shared["$defs"].pop(FlowSettings.__name__)
    flow["properties"] |= {
        "nodes": {"type": "array", "items": any_node | {"allOf": by_type}},
        "edges": {"type": "array", "items": references[EdgeSettings, "validation"]},
    }
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **flow,
        "title": "Headrace flow",
        **shared,
    }
