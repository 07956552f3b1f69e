"""Works out which nodes' failures each catch node takes."""

from headrace.importers.node_red.links import connect
from headrace.importers.node_red.source import SourceFlow, SourceNode, listed, text_in
from headrace.importers.translation import Translation


def catch(source: SourceNode, translation: Translation) -> None:
    translation.add("catch", uncaught=source.flag("uncaught") or None)


def add_catching(flow: SourceFlow) -> None:
    """In Node-RED a failure ends only its own message, so every flow gets a catch that lets the rest finish."""
    draft = flow.draft
    # A request's failure reaches the script after it, which then reports it as Node-RED would.
    handled = {edge["source"] for edge in draft.edges if edge.get("port") == "error"}
    for catcher in _catchers(flow):
        watched = [each for each in flow.nodes.values() if _watches(catcher, each)]
        if handled or len(watched) < len(flow.nodes):
            names = [name for each in watched for name in each.translation.names if name not in handled]
            draft.nodes[catcher.name]["nodes"] = names
    if outer := _outer_catchers(flow):
        name = draft.add("catch", draft.name_for("pass failures up"), {"uncaught": True})
        for catcher in outer:
            connect(flow, (name, "main"), catcher.flow, catcher.name)
    name = draft.add("catch", draft.name_for("unhandled failures"), {"failRun": True})
    if draft.layout:
        draft.place(
            name, min(x for x, _ in draft.layout.values()), max(y for _, y in draft.layout.values()) + 280
        )


def _catchers(flow: SourceFlow) -> list[SourceNode]:
    return [
        each
        for each in flow.nodes.values()
        if each.type == "catch" and each.translation.is_ready and each.translation.entry
    ]


def _watches(catcher: SourceNode, node: SourceNode) -> bool:
    scope = catcher.raw.get("scope")
    if scope == "group" and catcher.groups:
        return text_in(catcher.raw, "g") in (text_in(group, "id") for group in node.groups)
    return not isinstance(scope, list) or node.id in listed(scope, str)


def _outer_catchers(flow: SourceFlow) -> list[SourceNode]:
    """The catch nodes that receive the failures which a subflow's instance leaves uncaught."""
    for inner in flow.lineage():
        if instance := inner.instance:
            watching = [each for each in _catchers(instance.flow) if _watches(each, instance)]
            if watching:
                return [each for each in watching if not each.raw.get("uncaught")] or watching
    return []
