"""Turns wires into edges, also into and out of subflows."""

from typing import Any

from headrace.importers.node_red import links
from headrace.importers.node_red.source import SourceFlow, SourceNode, listed, text_in
from headrace.importers.translation import Exit, placeholder


def wire(flow: SourceFlow) -> None:
    for source in flow.nodes.values():
        for exits, targets in zip(source.translation.exits, source.wires, strict=False):
            for exit in exits:
                _wire_to(flow, exit, flow, targets)
        for name, port, target in source.links:
            if target.translation.entry:
                links.connect(flow, (name, port), target.flow, target.translation.entry)
        if source.inner:
            _wire_subflow(source, source.inner)


def _wire_subflow(instance: SourceNode, inner: SourceFlow) -> None:
    outer, definition = instance.flow, inner.export.by_id[instance.type.removeprefix("subflow:")]
    entrance = (instance.name, "main")
    for port in listed(definition.get("in")):
        _wire_to(outer, entrance, inner, [text_in(end, "id") for end in listed(port.get("wires"))])
    for port, targets in zip(listed(definition.get("out")), instance.wires, strict=False):
        for end in listed(port.get("wires")):
            for flow, exit in _exits_of(inner, text_in(end, "id"), end.get("port", 0)):
                _wire_to(flow, exit, outer, targets)


def _exits_of(flow: SourceFlow, id: str, output: Any) -> list[tuple[SourceFlow, Exit]]:
    """Where an output of a node really is, which for an instance of a subflow is inside it."""
    source = flow.nodes.get(id)
    if source is None:
        is_own_input = flow.instance and flow.instance.type == f"subflow:{id}"
        return [(flow.instance.flow, (flow.instance.name, "main"))] if flow.instance and is_own_input else []
    if source.inner is None:
        return [
            (flow, exit)
            for at, exits in enumerate(source.translation.exits)
            if at == output
            for exit in exits
        ]
    ports = listed(flow.export.by_id[source.type.removeprefix("subflow:")].get("out"))
    ends = [end for at, port in enumerate(ports) if at == output for end in listed(port.get("wires"))]
    return [each for end in ends for each in _exits_of(source.inner, text_in(end, "id"), end.get("port", 0))]


def _wire_to(flow: SourceFlow, exit: Exit, to: SourceFlow, targets: list[str]) -> None:
    for id in targets:
        if entry := to.nodes[id].translation.entry if id in to.nodes else _missing(to, id, exit):
            links.connect(flow, exit, to, entry)


def _missing(flow: SourceFlow, id: str, exit: Exit) -> str:
    """A placeholder for the end of a wire that is not in the file."""
    if id not in flow.missing:
        reason = f'A wire leads to "{id}", which is not in the file.'
        name = flow.missing[id] = flow.draft.name_for(id, "missing")
        flow.draft.add("placeholder", name, placeholder(reason, None, {}, 1), beside=exit[0])
        flow.export.report.count(is_ready=False)
        flow.export.report.add("placeholder", reason, flow.draft.id, name)
    return flow.missing[id]
