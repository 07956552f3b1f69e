"""Works out which nodes' failures each catch node takes."""

from headrace.importers.node_red.links import connect
from headrace.importers.node_red.source import Sheet, Source, listed, text_in
from headrace.importers.piece import Piece


def catch(source: Source, piece: Piece) -> None:
    piece.add("catch", uncaught=source.flag("uncaught") or None)


def add_catching(sheet: Sheet) -> None:
    """In Node-RED a failure ends only its own message, so every flow gets a catch that lets the rest finish."""
    draft = sheet.draft
    # A request's failure reaches the script after it, which then reports it as Node-RED would.
    handled = {edge["source"] for edge in draft.edges if edge.get("port") == "error"}
    for catcher in _catchers(sheet):
        watched = [each for each in sheet.nodes.values() if _watches(catcher, each)]
        if handled or len(watched) < len(sheet.nodes):
            names = [name for each in watched for name in each.piece.names if name not in handled]
            draft.nodes[catcher.name]["nodes"] = names
    if outer := _outer_catchers(sheet):
        name = draft.add("catch", draft.name_for("pass failures up"), {"uncaught": True})
        for catcher in outer:
            connect(sheet, (name, "main"), catcher.sheet, catcher.name)
    name = draft.add("catch", draft.name_for("unhandled failures"), {"failRun": True})
    if draft.layout:
        draft.place(
            name, min(x for x, _ in draft.layout.values()), max(y for _, y in draft.layout.values()) + 280
        )


def _catchers(sheet: Sheet) -> list[Source]:
    return [
        each
        for each in sheet.nodes.values()
        if each.type == "catch" and each.piece.is_ready and each.piece.entry
    ]


def _watches(catcher: Source, node: Source) -> bool:
    scope = catcher.raw.get("scope")
    if scope == "group" and catcher.groups:
        return text_in(catcher.raw, "g") in (text_in(group, "id") for group in node.groups)
    return not isinstance(scope, list) or node.id in listed(scope, str)


def _outer_catchers(sheet: Sheet) -> list[Source]:
    """The catch nodes that receive the failures which a subflow's instance leaves uncaught."""
    for inner in sheet.lineage():
        if instance := inner.instance:
            watching = [each for each in _catchers(instance.sheet) if _watches(each, instance)]
            if watching:
                return [each for each in watching if not each.raw.get("uncaught")] or watching
    return []
