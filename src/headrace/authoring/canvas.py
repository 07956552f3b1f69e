"""A flow as the canvas draws it. It shows all that is written, whether or not that passes its check."""

from typing import Any

from headrace.authoring.edits import edge_type, layout_of
from headrace.authoring.inputs import fields_read
from headrace.authoring.node_types import sketch
from headrace.authoring.renaming import name_of, parts
from headrace.config.problems import Problem
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.flow.graph import Flow


def drawing(flow: Flow, problems: list[Problem]) -> dict[str, Any]:
    data = flow.document.data
    written = data if isinstance(data, dict) else {}
    nodes = {name_of(node): node for node in reversed(parts(written, "nodes")) if name_of(node)}
    edges = parts(written, "edges")
    edge_at = _edge_lines(flow) if edges and problems else {}
    return {
        "isReadable": isinstance(data, dict),
        "settings": {key: written[key] for key in written if key not in ("nodes", "edges", "layout")},
        "nodes": [_node(flow, name, nodes[name]) for name in reversed(nodes)],
        "edges": list(map(_edge, edges)),
        "layout": layout_of(written),
        "triggers": [
            _trigger(node) for node in flow.nodes.values() if isinstance(node, Trigger) and node.is_trigger
        ],
        "problems": [_problem(problem, edge_at) for problem in sorted(set(problems))],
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
    fields, id_fields = fields_read(trigger)
    return {
        "name": trigger.name,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended,
        "fields": fields,
        "idFields": id_fields,
        "webhook": getattr(trigger, "path", None) if trigger.emits_request else None,
    }
