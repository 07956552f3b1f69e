"""Describes node types to the editor, which has no code of its own for any of them."""

import inspect
import logging
import re
from contextlib import suppress
from functools import cache
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from typing_extensions import TypedDict

from headrace.config.policies import EffectPolicy, Permission
from headrace.flow.graph import Flow
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import AttachableSettings, EffectSettings, FlowSettings, Handle, NodeSettings
from headrace.integrations.mqtt.status import HasCycle
from headrace.project.catalog import CATALOG
from headrace.script.conditions import Condition

log = logging.getLogger("headrace")
_SPELLINGS = {"Ai": "AI", "Openai": "OpenAI", "Http": "HTTP", "Mqtt": "MQTT", "Mcp": "MCP"}
_SECTIONS: dict[str, type[BaseModel]] = {
    "Conversation": NodeSettings,
    "Permission": Permission,
    "Reliability": EffectPolicy,
    "As a tool": AttachableSettings,
    "Output": EffectSettings,
}
_EMPTY_FLOW = Flow("", "", {})


class NodeType(TypedDict):
    type: str
    title: str
    category: str
    help: str
    schema: dict[str, Any]
    """The JSON Schema of its settings."""
    sections: dict[str, str]
    """For each setting that many types share, the section of the form that shows it."""
    handles: list[Handle]
    """What can be attached to it."""
    attachesAs: Handle | None
    alsoAttachesAs: Handle | None
    takesInput: bool
    isTrigger: bool
    isInPalette: bool
    hasStateCycle: bool
    """Its nodes are listed by `GET /states`."""


@cache
def node_types() -> list[NodeType]:
    described = []
    for name in CATALOG:
        try:
            described.append(_describe(CATALOG[name]))
        except Exception:  # One broken package must not empty the palette.
            log.exception("The node type %s failed to load.", name)
    return described


@cache
def flow_settings() -> dict[str, Any]:
    schema = FlowSettings.model_json_schema()
    for drawn in ("id", "nodes", "edges", "layout"):
        del schema["properties"][drawn]
    return schema


@cache
def condition_fields(type: str) -> list[str]:
    """The settings of a node type that are JavaScript conditions."""
    fields = CATALOG.get(type, _Unknown).settings_model.model_fields.items()
    return [
        field.alias or name
        for name, field in fields
        if Condition in (field.annotation, *get_args(field.annotation))
    ]


def unchecked_node(written: dict[str, Any]) -> AnyNode:
    """Build a node with no edges, to read its ports and handles. Its settings need not be valid yet."""
    kind = str(written.get("type"))
    if kind in CATALOG:
        written = CATALOG[kind].respell(written)
    node_type: type[AnyNode] = CATALOG.get(str(written.get("type")), _Unknown)
    with suppress(ValidationError):
        return node_type(node_type.settings_model.model_validate(written), _EMPTY_FLOW, ())
    node = object.__new__(node_type)
    Node.__init__(node, node_type.settings_model.model_construct(type=kind, name=""), _EMPTY_FLOW, ())
    return node


class _Unknown(Node[NodeSettings]):
    type_name = "node of unknown type"


def _describe(node_type: type[AnyNode]) -> NodeType:
    words = [word[0].upper() + word[1:] for word in re.split(r"(?<=.)(?=[A-Z])", node_type.type_name)]
    model = node_type.settings_model
    shared = {
        field.alias or name: section
        for section, base in reversed(_SECTIONS.items())
        if issubclass(model, base)
        for name, field in base.model_fields.items()
    }
    return {
        "type": node_type.type_name,
        "title": " ".join(_SPELLINGS.get(word, word) for word in words),
        "category": node_type.category,
        "help": inspect.cleandoc(node_type.__doc__ or ""),
        "schema": model.model_json_schema(),
        "sections": shared,
        "handles": list(node_type.handles),
        "attachesAs": node_type.attaches_as,
        "alsoAttachesAs": node_type.also_attaches_as,
        "takesInput": node_type.takes_input,
        "isTrigger": node_type.is_trigger,
        "isInPalette": node_type.is_in_palette,
        "hasStateCycle": issubclass(node_type, HasCycle),
    }
