"""Describes a flow for the canvas. It includes everything in the file, even the parts that have errors."""

from typing import Any, Literal

from typing_extensions import TypedDict

from headrace.authoring.edits import Point, edge_type, layout_of
from headrace.authoring.inputs import fields_read
from headrace.authoring.node_types import unchecked_node
from headrace.authoring.renaming import mappings_in, name_of
from headrace.config.problems import Problem
from headrace.engine.trigger import AnyTrigger, Trigger
from headrace.flow.graph import Flow
from headrace.script.scope import Keys


class JumpTarget(TypedDict):
    flow: str
    node: str


class FlowNode(TypedDict):
    name: str
    type: str
    settings: dict[str, Any]
    """As written in the file."""
    ports: list[str]
    jump: JumpTarget | None
    """Where the node jumps to, or which flow it calls."""


class FlowEdge(TypedDict):
    source: str
    target: str
    type: str
    port: str
    condition: Any
    prompt: Any
    examples: Any


class FlowTrigger(TypedDict):
    name: str
    type: str
    isChat: bool
    fields: list[Keys]
    """The paths in the body that the flow reads, apart from `idFields`."""
    idFields: list[Keys]
    """The paths that sessions and histories take their ids from."""
    webhook: str | None
    """The path under /webhook/."""


class FlowProblem(TypedDict):
    line: int
    severity: Literal["error", "warning"]
    message: str
    node: str
    """Empty if the problem is not in a node."""
    edge: int | None
    """An index into `edges`."""
    field: str


class FlowDiagram(TypedDict):
    isReadable: bool
    """False if the file is not a YAML mapping."""
    settings: dict[str, Any]
    nodes: list[FlowNode]
    edges: list[FlowEdge]
    layout: dict[str, Point]
    triggers: list[FlowTrigger]
    problems: list[FlowProblem]


def diagram(flow: Flow, problems: list[Problem]) -> FlowDiagram:
    data = flow.document.data
    written = data if isinstance(data, dict) else {}
    nodes = {name_of(node): node for node in reversed(mappings_in(written, "nodes")) if name_of(node)}
    edges = mappings_in(written, "edges")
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


def _node(flow: Flow, name: str, written: dict[str, Any]) -> FlowNode:
    node = flow.nodes.get(name) or unchecked_node(written)
    # A jump or a call has an implicit edge, whose location in the file is that of the node.
    edges = (edge for routes in node.routes.values() for edge in routes.edges)
    jump = next((edge.target for edge in edges if edge.location == node.location), None)
    return {
        "name": name,
        "type": node.settings.type,
        "settings": written,
        "ports": list(node.ports),
        "jump": {"flow": jump.flow.real_id, "node": jump.name} if jump else None,
    }


def _edge(written: dict[str, Any]) -> FlowEdge:
    return {
        "source": name_of(written, "source"),
        "target": name_of(written, "target"),
        "type": edge_type(written),
        "port": name_of(written, "port") or "main",
        "condition": written.get("condition"),
        "prompt": written.get("prompt"),
        "examples": written.get("examples"),
    }


def _edge_lines(flow: Flow) -> dict[int, int]:
    """Maps line numbers to edge indexes. Lines that also hold a node are left out."""
    line, written = flow.document.line, flow.document.data
    numbered = [(at, edge) for at, edge in enumerate(written["edges"]) if isinstance(edge, dict)]
    lines = {
        line(("edges", at, key)): index for index, (at, edge) in enumerate(numbered) for key in ("", *edge)
    }
    for node in flow.nodes.values():
        lines.pop(line(node.location), None)
    return lines


def _problem(problem: Problem, edge_at: dict[int, int]) -> FlowProblem:
    edge = edge_at.get(problem.line)
    return {
        "line": problem.line,
        "severity": problem.severity,
        "message": problem.message,
        "node": problem.node if edge is None else "",
        "edge": edge,
        "field": problem.field,
    }


def _trigger(trigger: AnyTrigger) -> FlowTrigger:
    fields, id_fields = fields_read(trigger)
    return {
        "name": trigger.name,
        "type": trigger.type_name,
        "isChat": not trigger.is_unattended,
        "fields": fields,
        "idFields": id_fields,
        "webhook": getattr(trigger, "path", None) if trigger.emits_request else None,
    }
