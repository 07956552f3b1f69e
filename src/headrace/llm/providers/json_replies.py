"""Gets JSON from a model: a schema that can be enforced, and the value inside the reply's text."""

import json
import re
from typing import Any

_FENCED = re.compile(r"```(?:\w+\s*\n|json)?+(.*)```", re.DOTALL | re.IGNORECASE)
_OBJECT_START = re.compile(r'\[\s*\{|\{\s*["}]')
_ARRAY_START = re.compile(r'\[\s*[\[\]{"\d-]')
_NULL = {"type": "null"}


def find_json(text: str, *, wants_array: bool) -> str:
    """The one JSON value in a text, without the fence or the sentences around it.

    A text with a broken value or with several is returned as it is, because a guess could pick the wrong one.
    """
    if fenced := _FENCED.fullmatch(text.strip()):
        return fenced[1].strip()
    pattern = _ARRAY_START if wants_array else _OBJECT_START
    if text.lstrip().startswith(('"', "[")) or (start := pattern.search(text)) is None:
        return text
    try:
        end = json.JSONDecoder().raw_decode(text, start.start())[1]
    except (ValueError, RecursionError):
        return text
    return text if pattern.search(text, end) else text[start.start() : end]


def all_required(schema: dict[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Rewrite a schema for OpenAI's strict mode, which has no optional fields: they become required, and may be null.

    Also returns the names of the fields in which null now means "left out".
    """
    placeholders: set[str] = set()
    nullable: set[str] = set()

    def rewrite(part: Any) -> Any:
        if not isinstance(part, dict):
            return part
        part = {name: value for name, value in part.items() if name != "default"}
        for keyword in part.keys() & {"$defs", "definitions", "properties"}:
            part[keyword] = {name: rewrite(each) for name, each in part[keyword].items()}
        for keyword in part.keys() & {"anyOf", "oneOf", "allOf"}:
            part[keyword] = [rewrite(each) for each in part[keyword]]
        if "items" in part:
            part["items"] = rewrite(part["items"])
        if fields := part.get("properties"):
            for name, field in fields.items():
                if _may_be_null(field):
                    nullable.add(name)
                elif name not in part.get("required", ()):
                    placeholders.add(name)
                    fields[name] = {"anyOf": [field, _NULL]}
            part["required"] = list(fields)
        return part

    rewritten = rewrite(schema)
    # If one name has both meanings, a null could not be read back.
    return (schema, set()) if placeholders & nullable else (rewritten, placeholders)


def without_placeholders(value: Any, names: set[str]) -> Any:
    if isinstance(value, list):
        return [without_placeholders(each, names) for each in value]
    if not isinstance(value, dict):
        return value
    return {
        name: without_placeholders(each, names)
        for name, each in value.items()
        if each is not None or name not in names
    }


def _may_be_null(schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    options = [*schema.get("anyOf", ()), *schema.get("oneOf", ())]
    return (
        "null" in schema.get("type", ()) or None in schema.get("enum", ()) or any(map(_may_be_null, options))
    )
