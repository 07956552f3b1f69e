"""MachinaOs workflows."""

from collections import Counter
from functools import partial
from typing import Any, NamedTuple

from headrace.common.values import to_text
from headrace.importers.bundle import Bundle
from headrace.importers.draft import Draft
from headrace.importers.machinaos.conditions import condition
from headrace.importers.machinaos.messaging import RECEIVERS
from headrace.importers.machinaos.nodes import translate_node
from headrace.importers.machinaos.workflow import Original, Raw, Workflow, fields_in
from headrace.importers.translation import Translation
from headrace.project.catalog import CATALOG

_ATTACHMENTS = {"input-memory": "memory", "input-model": "model", "input-tools": "tool"}
_SCALE = 1.5
_DATA = ("input-main", "input-message", "")


class Link(NamedTuple):
    source: Original
    target: Original
    handle: str
    condition: Raw


def nodes_in(data: Any) -> list[Raw]:
    """n8n's and Langflow's files look alike, but have no `edges`, or keep them deeper."""
    nodes, edges = (fields_in(data).get(key) for key in ("nodes", "edges"))
    if not isinstance(nodes, list) or not isinstance(edges, list):
        return []
    found = [raw for raw in nodes if isinstance(fields_in(raw).get("type"), str) and "id" in raw]
    return found if any("data" in raw or "position" in raw for raw in found) else []


def translate(bundle: Bundle, title: str, data: Raw) -> None:
    bundle.format = "MachinaOs"
    draft, stored = bundle.draft(to_text(data.get("name") or title)), fields_in(data.get("nodeParameters"))
    by_id = {
        to_text(raw["id"]): Original(raw, fields_in(stored.get(to_text(raw["id"])))) for raw in nodes_in(data)
    }
    for id, node in by_id.items():
        node.result = draft.name_for(node.label, node.type)
        node.translation = Translation(bundle, draft, id, node.result, node.label)
        position = fields_in(node.raw.get("position"))
        draft.place(node.result, position.get("x"), position.get("y"), _SCALE)
    links = _links(bundle, by_id, data["edges"])
    workflow, tests = Workflow([*by_id.values()]), dict[int, str]()
    conditional: dict[Original, list[tuple[int, Link]]] = {}
    for at, link in enumerate(links):
        conditional.setdefault(link.source, []).extend([(at, link)] if link.condition else [])

    def build(node: Original) -> None:
        tests.update({at: condition(node, link.condition) for at, link in conditional.get(node, ())})
        translate_node(workflow, node)

    # These triggers are translated first, because templates read their data from a node after the trigger.
    for node in sorted(workflow.originals, key=lambda node: node.type not in ("start", *RECEIVERS)):
        node.translation.build(partial(build, node), node.type, node.unread(), 1)
    _add_merges(draft, workflow)
    fan_out = Counter(link.source for link in links if link.handle in _DATA)
    for at, link in enumerate(links):
        if link.handle in _DATA:
            _connect(draft, link, tests.get(at), is_alone=fan_out[link.source] == 1)
        else:
            _attach(bundle, draft, link)


def _links(bundle: Bundle, by_id: dict[str, Original], edges: list[Any]) -> list[Link]:
    links = []
    for edge in map(fields_in, edges):
        source, target = (by_id.get(to_text(edge.get(end))) for end in ("source", "target"))
        if source is None or target is None:
            bundle.report.add("difference", "An edge whose end is not in the file is left out.")
            continue
        handle = to_text(edge.get("targetHandle") or "")
        links.append(Link(source, target, handle, fields_in(fields_in(edge.get("data")).get("condition"))))
        source.is_tool |= handle == "input-tools"
        if handle in _DATA and source not in target.sources:
            target.sources.append(source)
    return links


def _add_merges(draft: Draft, workflow: Workflow) -> None:
    """Add a merge before each join, because in MachinaOs a node runs once, after all that leads to it."""
    for node in workflow.originals:
        if len(node.sources) > 1 and node.translation.entry:
            roots = [root for source in node.sources for root in _roots(source)]
            if len(roots) > len(set(roots)):
                merge = draft.add(
                    "merge",
                    draft.name_for(f"before {node.translation.name}"),
                    {},
                    beside=node.translation.name,
                )
                draft.connect(merge, node.translation.entry)
                node.translation.entry = merge


def _roots(node: Original) -> set[Original]:
    seen, frontier = {node}, [node]
    while frontier:
        new = [source for source in frontier.pop().sources if source not in seen]
        seen.update(new)
        frontier += new
    return {each for each in seen if not each.sources}


def _connect(draft: Draft, link: Link, test: str | None, *, is_alone: bool) -> None:
    """Add an edge.

    In MachinaOs every edge whose condition is true fires, so each one may need its own junction.
    """
    source, target = link.source.translation.exits[0][0][0], link.target.translation.entry
    kinds = [CATALOG[draft.nodes[name]["type"]] for name in (source, target or source)]
    if not target or not kinds[0].ports or not kinds[1].takes_input:
        link.source.translation.bundle.report.add(
            "difference", "An edge that can carry no data is left out.", draft.id, source
        )
        return
    if test and not is_alone:
        junction = draft.add("junction", draft.name_for(f"if {target}"), {}, beside=source)
        draft.connect(source, junction)
        source = junction
    draft.connect(source, target, **({"condition": test} if test else {}))


def _attach(bundle: Bundle, draft: Draft, link: Link) -> None:
    source, target, kind = (
        link.source.translation.name,
        link.target.translation.name,
        _ATTACHMENTS.get(link.handle),
    )
    gives, takes = (CATALOG[draft.nodes[name]["type"]] for name in (source, target))
    if kind and gives.attaches_as == kind and kind in takes.handles:
        draft.connect(source, target, type=kind)
    else:
        message = f"It runs without {source}, which was attached to its {link.handle.removeprefix('input-')} handle."
        bundle.report.add("difference", message, draft.id, target)
