"""Link nodes, and the edges between flows."""

from collections.abc import Iterator

from headrace.importers.node_red.javascript import snippet
from headrace.importers.node_red.source import Sheet, Source, listed, text_in
from headrace.importers.piece import Exit, Piece, Unsupported
from headrace.importers.scripts import js


def junction(_: Source, piece: Piece) -> None:
    piece.add("junction")


def link_out(source: Source, piece: Piece) -> None:
    if source.get("mode") != "return":
        # Either end may be the only one that lists a link.
        entrances = source.sheet.export.of_type("link in")
        listing_it = (text_in(raw, "id") for raw in entrances if source.id in listed(raw.get("links"), str))
        ids = [*dict.fromkeys([*listed(source.get("links"), str), *listing_it])]
        targets = [*_found(source, ids)]
        if len(targets) < len(ids):
            piece.differs("It is linked to a node that is not in the file, so that link leads nowhere.")
        piece.add("junction")
        source.links = [(piece.name, "main", target) for target in targets]
        return
    callers = [each for each in _visible(source) if each.type == "link call"]
    code = f"const callers = {js([_address(caller) for caller in callers])};\n{snippet('return')}"
    piece.script(code, outputs=len(callers))
    source.links = [(*exits[0], caller) for exits, caller in zip(piece.exits, callers, strict=True)]
    piece.exits = []


def link_call(source: Source, piece: Piece) -> None:
    if source.get("linkType") == "dynamic":
        targets = [each for each in _visible(source) if each.type == "link in"]
        nearest_last = sorted(enumerate(targets, 1), key=lambda each: each[1].sheet is source.sheet)
        outputs = {key: output for output, each in nearest_last for key in (each.label, each.id) if key}
        choice = f"{js(outputs)}[msg.target]"
    else:
        links = source.get("links")
        targets, choice = (
            [*_found(source, [links] if isinstance(links, str) else listed(links, str)[:1])],
            "1",
        )
        if not targets:
            raise Unsupported("It calls a link that is not in the file.")
    settings = (
        f"const me = {js(_address(source))}, seconds = {source.number('timeout', 30)}, output = {choice};\n"
    )
    piece.script(settings + snippet("call"), outputs=1 + len(targets))
    source.links = [(*exits[0], target) for exits, target in zip(piece.exits[1:], targets, strict=True)]
    piece.exits = piece.exits[:1]


def _address(source: Source) -> str:
    return f"{source.sheet.draft.id}/{source.name}"


def _visible(source: Source) -> Iterator[Source]:
    """The link nodes in the same flow and on tabs. A tab may also be called from a subflow."""
    for each in source.sheet.export.links:
        is_on_a_tab = not each.sheet.instance and not each.sheet.draft.is_disabled
        if (
            each.sheet is source.sheet
            or is_on_a_tab
            or (source.type == "link out" and not source.sheet.instance)
        ):
            yield each


def _found(source: Source, ids: list[str]) -> Iterator[Source]:
    export = source.sheet.export
    for id in ids:
        sheets = (source.sheet, *(sheet for sheet in export.sheets if not sheet.instance))
        if target := next((sheet.nodes[id] for sheet in sheets if id in sheet.nodes), None):
            yield target


def connect(sheet: Sheet, exit: Exit, to: Sheet, entry: str) -> None:
    """Add an edge, through a `jumpToNode` if it leaves the flow."""
    draft, (source, port) = sheet.draft, exit
    if to.draft.is_disabled and not draft.is_disabled:
        return
    if to is not sheet:
        address = f"{to.draft.id}/{entry}"
        if address not in sheet.jumps:
            name = draft.name_for(f"to {entry}")
            sheet.jumps[address] = draft.add("jumpToNode", name, {"targetNodeId": address}, beside=source)
        entry = sheet.jumps[address]
    draft.connect(source, entry, port)
