"""Writes the editor's API types from the OpenAPI document. With --check, fails if the file is out of date."""

import json
import subprocess
import sys
from pathlib import Path
from typing import Any

from headrace.server.api.app import openapi_document
from headrace.server.api.common import PREFIX

EDITOR = Path(__file__).parents[1] / "editor"
TYPES = EDITOR / "src/api/generated.ts"
GENERATOR = (
    *("node", "node_modules/json-schema-to-typescript/dist/src/cli.js"),
    *("--no-additionalProperties", "--style.printWidth=110"),
    "--bannerComment=// Generated from the OpenAPI document. To update it, run: python scripts/api_types.py",
)
Schema = dict[str, Any]


def object_of(properties: Schema, required: list[str] | None = None) -> Schema:
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def route_schema(operation: dict[str, Any]) -> Schema:
    """What a route takes and returns, as the editor's client looks it up."""
    parameters = [each for each in operation.get("parameters", ()) if each["in"] in ("path", "query")]
    required = [each["name"] for each in parameters if each["required"]]
    parts = {"params": object_of({each["name"]: each["schema"] for each in parameters}, required)}
    success = operation["responses"].get("200", {})
    for part, holder, media_type in (
        ("body", operation.get("requestBody", {}), "application/json"),
        ("reply", success, "application/json"),
        ("event", success, "text/event-stream"),
        ("conflict", operation["responses"].get("409", {}), "application/json"),
    ):
        if content := holder.get("content", {}).get(media_type):
            parts[part] = content["schema"]
    return object_of(parts)


def for_generator(schema: Schema) -> Schema:
    """The generator reads an older draft of JSON Schema, and makes a named type of everything with a title."""
    if "$ref" in schema:
        return {"$ref": schema["$ref"].replace("components/schemas", "definitions")}
    result = {key: value for key, value in schema.items() if key not in ("title", "default", "discriminator")}
    if not result.keys() - {"description"}:
        return result | {"tsType": "unknown"}
    for key, value in list(result.items()):
        if key == "properties":
            result[key] = {name: for_generator(each) for name, each in value.items()}
        elif key in ("anyOf", "oneOf"):
            result[key] = list(map(for_generator, value))
        elif key == "prefixItems":
            result["items"] = list(map(for_generator, result.pop(key)))
        elif key in ("items", "additionalProperties") and isinstance(value, dict):
            result[key] = for_generator(value)
    return result


def typescript() -> str:
    document = openapi_document()
    routes = {
        f"{method.upper()} {path.removeprefix(PREFIX)}": route_schema(operation)
        for path, operations in document["paths"].items()
        for method, operation in operations.items()
    }
    definitions = {name: for_generator(each) for name, each in document["components"]["schemas"].items()}
    root = for_generator(object_of(routes)) | {"title": "Routes", "definitions": definitions}
    return subprocess.check_output(GENERATOR, cwd=EDITOR, input=json.dumps(root), encoding="utf-8")


if "--check" not in sys.argv:
    TYPES.write_text(typescript(), "utf-8")
elif TYPES.read_text("utf-8") != typescript():
    sys.exit("editor/src/api/generated.ts is out of date. Run python scripts/api_types.py.")
