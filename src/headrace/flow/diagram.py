"""Draws a graph in Mermaid."""

import re

from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode, Edge
from headrace.script.templates import Compiled


def mermaid(graph: Graph) -> str:
    ids = {node: f"n{index}" for index, node in enumerate(graph.nodes.values())}
    lines = ["flowchart TD"]
    for index, flow in enumerate(graph.flows.values()):
        lines.append(f"  subgraph f{index}[{_quoted(flow.name)}]")
        lines += [f"    {ids[node]}{_shape(node)}" for node in flow.nodes.values()]
        lines.append("  end")
    for node, source in ids.items():
        for edge in (edge for routes in node.routes.values() for edge in routes.edges):
            label = f"|{_quoted(text)}|" if (text := _label(edge)) else ""
            lines.append(
                f"  {source} -->{label} {ids[edge.target] if edge.target else f'{source}_end((end))'}"
            )
        for host in dict.fromkeys(node.attached_to):
            lines += [
                f"  {source} -.-|{how}| {ids[host]}" for how, nodes in host.attached.items() if node in nodes
            ]
    return "\n".join(lines)


def _shape(node: AnyNode) -> str:
    label = _quoted(node.settings.display_name or node.name)
    if node.is_trigger:
        return f"([{label}])"
    return f"[/{label}/]" if node.settings.human_in_the_loop else f"[{label}]"


def _label(edge: Edge) -> str:
    test = edge.settings.condition or edge.settings.prompt
    port = edge.settings.port if edge.settings.port != "main" else None
    return ": ".join(filter(None, [port, test.source if isinstance(test, Compiled) else test]))


def _quoted(text: str) -> str:
    return '"' + re.sub(r'["#<>&|`]', lambda match: f"#{ord(match[0])};", " ".join(text.split())) + '"'
