"""Link nodes, and the edges between flows."""

from collections.abc import Iterator

from headrace.importers.node_red.javascript import snippet
from headrace.importers.node_red.source import SourceFlow, SourceNode, listed, text_in
from headrace.importers.scripts import js
from headrace.importers.translation import Exit, Translation, Unsupported


def junction(_: SourceNode, translation: Translation) -> None:
    translation.add("junction")


def link_out(source: SourceNode, translation: Translation) -> None:
    if source.get("mode") != "return":
        # Either end may be the only one that lists a link.
        entrances = source.flow.export.of_type("link in")
        listing_it = (text_in(raw, "id") for raw in entrances if source.id in listed(raw.get("links"), str))
        ids = [*dict.fromkeys([*listed(source.get("links"), str), *listing_it])]
        targets = [*_found(source, ids)]
        if len(targets) < len(ids):
            translation.note_difference(
                "It is linked to a node that is not in the file, so that link leads nowhere."
            )
        translation.add("junction")
        source.links = [(translation.name, "main", target) for target in targets]
        return
    callers = [each for each in _visible(source) if each.type == "link call"]
    code = f"const callers = {js([_address(caller) for caller in callers])};\n{snippet('return')}"
    translation.script(code, outputs=len(callers))
    source.links = [(*exits[0], caller) for exits, caller in zip(translation.exits, callers, strict=True)]
    translation.exits = []


def link_call(source: SourceNode, translation: Translation) -> None:
    if source.get("linkType") == "dynamic":
        targets = [each for each in _visible(source) if each.type == "link in"]
        nearest_last = sorted(enumerate(targets, 1), key=lambda each: each[1].flow is source.flow)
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
    translation.script(settings + snippet("call"), outputs=1 + len(targets))
    source.links = [(*exits[0], target) for exits, target in zip(translation.exits[1:], targets, strict=True)]
    translation.exits = translation.exits[:1]


def _address(source: SourceNode) -> str:
    return f"{source.flow.draft.id}/{source.name}"


def _visible(source: SourceNode) -> Iterator[SourceNode]:
    """The link nodes in the same flow and on tabs. A tab may also be called from a subflow."""
    for each in source.flow.export.links:
        is_on_a_tab = not each.flow.instance and not each.flow.draft.is_disabled
        if (
            each.flow is source.flow
            or is_on_a_tab
            or (source.type == "link out" and not source.flow.instance)
        ):
            yield each


def _found(source: SourceNode, ids: list[str]) -> Iterator[SourceNode]:
    export = source.flow.export
    for id in ids:
        flows = (source.flow, *(flow for flow in export.flows if not flow.instance))
        if target := next((flow.nodes[id] for flow in flows if id in flow.nodes), None):
            yield target


def connect(flow: SourceFlow, exit: Exit, to: SourceFlow, entry: str) -> None:
    """Add an edge, through a `jumpToNode` if it leaves the flow."""
    draft, (source, port) = flow.draft, exit
    if to.draft.is_disabled and not draft.is_disabled:
        return
    if to is not flow:
        address = f"{to.draft.id}/{entry}"
        if address not in flow.jumps:
            name = draft.name_for(f"to {entry}")
            flow.jumps[address] = draft.add("jumpToNode", name, {"targetNodeId": address}, beside=source)
        entry = flow.jumps[address]
    draft.connect(source, entry, port)
