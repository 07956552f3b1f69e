"""Turns wires into edges, also into and out of subflows."""

from typing import Any

from headrace.importers.node_red import links
from headrace.importers.node_red.source import Sheet, Source, listed, text_in
from headrace.importers.piece import Exit, placeholder


def wire(sheet: Sheet) -> None:
    for source in sheet.nodes.values():
        for exits, targets in zip(source.piece.exits, source.wires, strict=False):
            for exit in exits:
                _wire_to(sheet, exit, sheet, targets)
        for name, port, target in source.links:
            if target.piece.entry:
                links.connect(sheet, (name, port), target.sheet, target.piece.entry)
        if source.inner:
            _wire_subflow(source, source.inner)


def _wire_subflow(instance: Source, inner: Sheet) -> None:
    outer, definition = instance.sheet, inner.export.by_id[instance.type.removeprefix("subflow:")]
    entrance = (instance.name, "main")
    for port in listed(definition.get("in")):
        _wire_to(outer, entrance, inner, [text_in(end, "id") for end in listed(port.get("wires"))])
    for port, targets in zip(listed(definition.get("out")), instance.wires, strict=False):
        for end in listed(port.get("wires")):
            for sheet, exit in _exits_of(inner, text_in(end, "id"), end.get("port", 0)):
                _wire_to(sheet, exit, outer, targets)


def _exits_of(sheet: Sheet, id: str, output: Any) -> list[tuple[Sheet, Exit]]:
    """Where an output of a node really is, which for an instance of a subflow is inside it."""
    source = sheet.nodes.get(id)
    if source is None:
        is_own_input = sheet.instance and sheet.instance.type == f"subflow:{id}"
        return (
            [(sheet.instance.sheet, (sheet.instance.name, "main"))] if sheet.instance and is_own_input else []
        )
    if source.inner is None:
        return [
            (sheet, exit) for at, exits in enumerate(source.piece.exits) if at == output for exit in exits
        ]
    ports = listed(sheet.export.by_id[source.type.removeprefix("subflow:")].get("out"))
    ends = [end for at, port in enumerate(ports) if at == output for end in listed(port.get("wires"))]
    return [each for end in ends for each in _exits_of(source.inner, text_in(end, "id"), end.get("port", 0))]


def _wire_to(sheet: Sheet, exit: Exit, to: Sheet, targets: list[str]) -> None:
    for id in targets:
        if entry := to.nodes[id].piece.entry if id in to.nodes else _missing(to, id, exit):
            links.connect(sheet, exit, to, entry)


def _missing(sheet: Sheet, id: str, exit: Exit) -> str:
    """A placeholder for the end of a wire that is not in the file."""
    if id not in sheet.missing:
        reason = f'A wire leads to "{id}", which is not in the file.'
        name = sheet.missing[id] = sheet.draft.name_for(id, "missing")
        sheet.draft.add("placeholder", name, placeholder(reason, None, {}, 1), beside=exit[0])
        sheet.export.report.count(is_ready=False)
        sheet.export.report.add("placeholder", reason, sheet.draft.id, name)
    return sheet.missing[id]
