"""The tools that a node's model is offered: the nodes attached to it, and the global Python tools."""

import re
from typing import Any, Protocol, runtime_checkable
from weakref import WeakKeyDictionary

from headrace.engine.branches import branch
from headrace.engine.step import Step
from headrace.errors import HeadraceError
from headrace.flow.node import AnyNode, compiled_fields
from headrace.flow.schema import AttachableSettings
from headrace.flow.shapes import Shape
from headrace.llm import python_tools
from headrace.llm.dialogue import Offer
from headrace.llm.messages import ToolSpec

_DESCRIBED: WeakKeyDictionary[AnyNode, tuple[ToolSpec, Shape]] = WeakKeyDictionary()


@runtime_checkable
class OffersItself(Protocol):
    """A node with its own idea of how a model calls it. Any other runs on the arguments as its input."""

    def offer(self, step: Step) -> Offer: ...


def offers_for(step: Step, tool_names: list[str]) -> list[Offer]:
    toolbox = step.engine.toolbox
    offers = [
        python_tools.offer(step, tool) for tool in (*toolbox.global_tools, *map(toolbox.get, tool_names))
    ]
    for node in step.node.attached.get("tool", ()):
        offers.append(node.offer(step) if isinstance(node, OffersItself) else offer_node(step, node))
    return list({offer.spec.name: offer for offer in offers}.values())


def offer_node(step: Step, node: AnyNode) -> Offer:
    """The node runs in a branch, where its edges lead on as usual. The model gets the last output."""
    spec, shape = _described(node)

    async def call(name: str, arguments: dict[str, Any]) -> Any:
        if fault := shape.fault(arguments):
            raise HeadraceError("bad_arguments", f"The arguments for {spec.name} are wrong. {fault}.")
        step.tell("tool", name=spec.name, arguments=arguments)
        return await branch(step, name, arguments, node)

    return Offer(spec, call)


def tool_name(text: str) -> str:
    """As every provider accepts it."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", text)
    return (name if name[0].isalpha() else f"tool_{name}")[:60]


def _described(node: AnyNode) -> tuple[ToolSpec, Shape]:
    if node not in _DESCRIBED:
        settings = node.settings if isinstance(node.settings, AttachableSettings) else None
        schema = (settings and settings.input_schema) or _mentioned_inputs(node)
        description = (settings and settings.description) or node.settings.display_name or node.name
        _DESCRIBED[node] = ToolSpec(tool_name(node.name), description, schema), Shape(schema)
    return _DESCRIBED[node]


def _mentioned_inputs(node: AnyNode) -> dict[str, Any]:
    expressions = [each for _, field in compiled_fields(node.settings) for each in field.expressions]
    mentions = [
        (keys, each) for each in expressions for keys in each.paths if keys[0] == "input" and keys[1:]
    ]
    scalar = {"type": ["string", "number", "boolean"]}
    return {
        "type": "object",
        "properties": {keys[1]: {"type": "object"} if keys[2:] else scalar for keys, _ in mentions},
        "required": sorted({keys[1] for keys, expression in mentions if "??" not in expression.source}),
        "additionalProperties": False,
    }
