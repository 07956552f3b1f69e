"""Infers the tool spec of a node or a whole flow from the fields that its templates read."""

import re
from collections.abc import Container, Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple, cast

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import ToolSpec
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.flow.graph import Graph, reach
from headrace.flow.node import AnyNode, compiled_fields
from headrace.script.javascript import allows_missing_values
from headrace.script.scope import Keys
from headrace.script.templates import Compiled, Prompt, Template

_REQUEST_FIELDS = ("body", "query", "headers", "method", "path", "auth")
_MESSAGE = {"type": "string", "description": "The request, in words."}


class FieldReference(NamedTuple):
    keys: Keys
    is_required: bool


def tool_name(text: str) -> str:
    """Convert text to a tool name that every provider accepts."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", text)
    return (name if name[:1].isalpha() else f"tool_{name}")[:60]


def free_name(name: str, taken: Container[str]) -> str:
    """Add a number to a name that is taken.

    Different node names, such as two in another alphabet, can give the same tool name.
    """
    return name if name not in taken else next(each for n in count(2) if (each := f"{name}_{n}") not in taken)


def entry_trigger(graph: Graph, name: str) -> AnyTrigger:
    """The trigger at which a call to `file-stem` or `file-stem/trigger` begins. A manual trigger is preferred."""
    if "/" in name:
        return cast(AnyTrigger, graph.find(name, only_triggers=True))
    flow = graph.flows.get(re.sub(r"\.ya?ml$", "", name))
    if flow is None:
        raise HeadraceError("not_found", f'There is no flow "{name}".{did_you_mean(name, graph.flows)}')
    triggers = [node for node in flow.nodes.values() if isinstance(node, Trigger)]
    triggers = [node for node in triggers if node.is_manual] or triggers
    if not triggers:
        raise HeadraceError("not_found", f'The flow "{name}" has no trigger. Add one of type "trigger".')
    if len(triggers) > 1:
        choices = " or ".join(node.id for node in triggers)
        raise HeadraceError("ambiguous", f'The flow "{name}" has several triggers. Write {choices}.')
    return triggers[0]


def arguments_of_node(node: AnyNode) -> dict[str, Any]:
    """A JSON Schema with each `input.x` that the node's settings read.

    Other arguments are allowed only if the settings read the whole input.
    """
    references = list(_references([node.settings], ("input",)))
    scalar = {"type": ["string", "number", "boolean"]}
    properties: dict[str, Any] = {keys[0]: {} if keys[1:] else scalar for keys, _ in references}
    readers = _whole_readers([node.settings], [("input",)])
    if not properties and any(isinstance(field, Prompt) for field in readers):
        properties, references = {"message": _MESSAGE}, [FieldReference(("message",), True)]
    return _object(properties, references) | ({} if readers else {"additionalProperties": False})


def flow_spec(trigger: AnyTrigger) -> ToolSpec:
    """The tool spec of a flow.

    It allows extra arguments, because scripts and tools can read fields that no template names.
    """
    nodes = [node for node in reach([trigger], _used_by) if node.flow is trigger.flow]
    edges = {node: [e.settings for r in node.routes.values() for e in r.edges] for node in (trigger, *nodes)}
    first = [trigger.settings, *edges[trigger], *(node.settings for node in trigger.targets)]
    later = [*(node.settings for node in nodes), *(edge for node in nodes for edge in edges[node])]
    passed_to = [node.settings for node in reach([trigger], lambda node: _passed_on(node, trigger))]
    body = ("body",) if trigger.emits_request else ()
    references = _input_references(first, body)
    references += [FieldReference(keys, False) for keys, _ in _input_references(passed_to, body)]
    for root in ((trigger.name, *body), ("nodes", trigger.name, *body)):
        references += _references(first, root)
        # A run may never reach these nodes, so their fields are optional.
        references += [FieldReference(keys, False) for keys, _ in _references(later, root)]
    properties: dict[str, Any] = {keys[0]: {} for keys, _ in references}
    roots = [("input",), ("input", *body), (trigger.name, *body)]
    is_prompted = not properties and any(isinstance(field, Prompt) for field in _whole_readers(first, roots))
    if is_prompted or any(node.converses for node in nodes):
        properties.setdefault("message", _MESSAGE)
    if any(node.settings.human_in_the_loop for node in nodes):
        properties.setdefault("sessionId", {"type": "string", "description": "To go on with a conversation."})
    flow = trigger.flow
    return ToolSpec(
        tool_name(flow.id), flow.settings.description or flow.name, _object(properties, references)
    )


def _input_references(settings: list[Any], body: Keys) -> list[FieldReference]:
    references = list(_references(settings, ("input", *body)))
    if body:
        references += [
            each for each in _references(settings, ("input",)) if each.keys[0] not in _REQUEST_FIELDS
        ]
    return references


def _passed_on(node: AnyNode, trigger: AnyTrigger) -> list[AnyNode]:
    """The nodes to which `node` passes the trigger's input unchanged."""
    routes = node.routes.get("main") if node is trigger or node.passes_input_on else None
    return [edge.target for edge in routes.edges if edge.target] if routes else []


def _used_by(node: AnyNode) -> list[AnyNode]:
    return [*node.targets, *(each for attached in node.attached.values() for each in attached)]


def _references(settings: Iterable[Any], root: Keys) -> Iterator[FieldReference]:
    for _, field in compiled_fields(list(settings)):
        for expression in field.expressions:
            for keys in expression.paths:
                if keys[: len(root)] == root and keys[len(root) :]:
                    is_required = not allows_missing_values(expression.source)
                    yield FieldReference(keys[len(root) :], is_required and isinstance(field, Template))


def _whole_readers(settings: Iterable[Any], roots: list[Keys]) -> list[Compiled]:
    fields = (field for _, field in compiled_fields(list(settings)))
    return [
        field for field in fields if any(keys in roots for each in field.expressions for keys in each.paths)
    ]


def _object(properties: dict[str, Any], references: list[FieldReference]) -> dict[str, Any]:
    required = sorted({keys[0] for keys, is_required in references if is_required})
    return {"type": "object", "properties": dict(sorted(properties.items())), "required": required}
