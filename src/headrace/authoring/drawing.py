"""A flow as the canvas draws it. It shows all that is written, whether or not that passes its check."""

from typing import Any

from headrace.authoring.edits import edge_type, layout_of
from headrace.authoring.node_types import sketch
from headrace.authoring.renaming import name_of, parts
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.flow.graph import Flow, reach
from headrace.flow.node import AnyNode, compiled_fields
from headrace.flow.problems import Problem
from headrace.script.templates import Identifier


def drawing(flow: Flow) -> dict[str, Any]:
    data = flow.document.data
    written = data if isinstance(data, dict) else {}
    nodes = {name_of(node): node for node in reversed(parts(written, "nodes")) if name_of(node)}
    edges = parts(written, "edges")
    edge_at = _edge_lines(flow) if edges else {}
    return {
        "isReadable": isinstance(data, dict),
        "settings": {key: written[key] for key in written if key not in ("nodes", "edges", "layout")},
        "nodes": [_node(flow, name, nodes[name]) for name in reversed(nodes)],
        "edges": list(map(_edge, edges)),
        "layout": layout_of(written),
        "triggers": [
            _trigger(node) for node in flow.nodes.values() if isinstance(node, Trigger) and node.is_trigger
        ],
        "problems": [_problem(problem, edge_at) for problem in sorted(set(flow.problems))],
    }


def _node(flow: Flow, name: str, written: dict[str, Any]) -> dict[str, Any]:
    node = flow.nodes.get(name) or sketch(written)
    # A jump or a call has an edge that is written nowhere, and so shares the node's own location.
    edges = (edge for routes in node.routes.values() for edge in routes.edges)
    jump = next((edge.target for edge in edges if edge.location == node.location), None)
    return {
        "name": name,
        "type": node.settings.type,
        "settings": written,
        "ports": node.ports,
        "jump": jump and {"flow": jump.flow.real_id, "node": jump.name},
    }


def _edge(written: dict[str, Any]) -> dict[str, Any]:
    return {
        "source": name_of(written, "source"),
        "target": name_of(written, "target"),
        "type": edge_type(written),
        "port": name_of(written, "port") or "main",
        "condition": written.get("condition"),
        "prompt": written.get("prompt"),
    }


def _edge_lines(flow: Flow) -> dict[int, int]:
    """Which edge each line belongs to, unless a node is on that line too."""
    line, written = flow.document.line, flow.document.data
    numbered = [(at, edge) for at, edge in enumerate(written["edges"]) if isinstance(edge, dict)]
    lines = {
        line(("edges", at, key)): index for index, (at, edge) in enumerate(numbered) for key in ("", *edge)
    }
    for node in flow.nodes.values():
        lines.pop(line(node.location), None)
    return lines


def _problem(problem: Problem, edge_at: dict[int, int]) -> dict[str, Any]:
    edge = edge_at.get(problem.line)
    return {
        "line": problem.line,
        "severity": problem.severity,
        "message": problem.message,
        "node": problem.node if edge is None else "",
        "edge": edge,
        "field": problem.field,
    }


def _trigger(trigger: AnyTrigger) -> dict[str, Any]:
    """`fields` are those of its body that the flow reads, and `idFields` those that tell callers apart."""
    onward = reach([trigger], lambda node: [*node.targets, *_attachments(node)])
    direct = {trigger, *trigger.targets, *(each for n in trigger.targets for each in _attachments(n))}
    fields: dict[tuple[str, ...], bool] = {}
    for node in sorted({trigger, *onward}, key=lambda node: node.location):
        for location, compiled in compiled_fields(node.settings):
            is_id = isinstance(compiled, Identifier) and location == ("sessionId",)
            for name, *keys in (keys for each in compiled.expressions for keys in each.paths):
                reads_trigger = name == trigger.name or (name == "input" and node in direct)
                if reads_trigger and (path := _in_body(trigger, tuple(keys))):
                    fields[path] = fields.get(path, False) or is_id
    return {
        "name": trigger.name,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended,
        "fields": [path for path, is_id in fields.items() if not is_id],
        "idFields": [path for path, is_id in fields.items() if is_id],
        "webhook": getattr(trigger, "path", None) if trigger.emits_request else None,
    }


def _attachments(node: AnyNode) -> list[AnyNode]:
    return [each for handle, nodes in node.attached.items() if handle != "tool" for each in nodes]


def _in_body(trigger: AnyTrigger, keys: tuple[str, ...]) -> tuple[str, ...]:
    if trigger.emits_request and keys and keys[0] in (trigger.output_fields or ()):
        return keys[1:] if keys[0] == "body" else ()
    return keys
