"""Writes docs/nodes.md from the nodes' settings models. With --check, fails if the file is out of date."""

import inspect
import json
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from headrace.flow.node import AnyNode
from headrace.flow.schema import EffectSettings, NodeSettings
from headrace.project.catalog import CATALOG

PAGE = Path(__file__).parents[1] / "docs/nodes.md"
FORMATS = {"duration-text": "duration", "javascript": "JavaScript", "prompt": "template"}
TYPES = {"string": "text", "integer": "whole number", "array": "list", "boolean": "true or false"}


def page() -> Iterator[str]:
    yield "# Nodes\n\n`python scripts/node_reference.py` writes this page from the nodes' settings models."
    yield "## Settings of every node"
    yield table(NodeSettings, set())
    yield "## Settings of nodes with effects"
    yield table(EffectSettings, names(NodeSettings))
    ordered = sorted(CATALOG.values(), key=lambda node: (node.category, node.type_name))
    for category, nodes in groupby(ordered, key=lambda node: node.category):
        yield f"## {category}"
        for node in nodes:
            yield from section(node)


def section(node: type[AnyNode]) -> Iterator[str]:
    has_effects = issubclass(node.settings_model, EffectSettings)
    facts = {
        "Output fields": node.output_fields,
        "Ports": node.ports if isinstance(node.ports, tuple) and len(node.ports) > 1 else (),
        "Takes attached": node.handles,
        "Attaches as": list(filter(None, (node.attaches_as, node.also_attaches_as))),
    }
    told = [
        f"{label}: {', '.join(f'`{each}`' for each in items)}." for label, items in facts.items() if items
    ]
    yield f"### {node.type_name}"
    yield " ".join([inspect.getdoc(node) or "", *told, "It has effects." * has_effects]).strip()
    yield table(node.settings_model, names(EffectSettings if has_effects else NodeSettings))


def names(model: type[BaseModel]) -> set[str]:
    return set(model.model_json_schema()["properties"])


def table(model: type[BaseModel], shared: set[str]) -> str:
    schema = model.model_json_schema()
    own = {name: field for name, field in schema["properties"].items() if name not in {*shared, "type"}}
    body = list(rows(schema | {"properties": own}, schema.get("$defs", {}), ""))
    return "\n".join(["| Setting | Type | Default | Meaning |", "|---|---|---|---|", *body]) if body else ""


def rows(schema: dict[str, Any], definitions: dict[str, Any], prefix: str) -> Iterator[str]:
    for name, field in schema.get("properties", {}).items():
        forms = [each for each in field.get("anyOf", [field]) if each.get("type") != "null"]
        forms = [definitions[each["$ref"].rpartition("/")[2]] if "$ref" in each else each for each in forms]
        default = "" if field.get("default") is None else f"`{json.dumps(field['default']).strip(chr(34))}`"
        cells = (
            f"`{prefix}{name}`",
            ", or ".join(dict.fromkeys(map(kind, forms))),
            "required" if name in schema.get("required", ()) else default,
            " ".join(field.get("description", "").split()),
        )
        yield "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"
        for form in forms:
            yield from rows(form, definitions, f"{prefix}{name}.")


def kind(form: dict[str, Any]) -> str:
    if choices := form.get("enum", [form["const"]] if "const" in form else []):
        return ", ".join(f"`{choice}`" for choice in choices)
    name = form.get("format") or form.get("type", "any value")
    return " or ".join(
        FORMATS.get(each) or TYPES.get(each, each) for each in ([name] if isinstance(name, str) else name)
    )


text = "\n\n".join(filter(None, page())) + "\n"
if "--check" not in sys.argv:
    PAGE.write_text(text, "utf-8")
elif PAGE.read_text("utf-8") != text:
    sys.exit("docs/nodes.md is out of date. Run python scripts/node_reference.py.")
