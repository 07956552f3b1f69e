"""Renames nodes wherever flows refer to them: edges, jumps, templates, conditions and layout."""

from collections.abc import Collection, Mapping
from copy import deepcopy
from typing import Any

from headrace.authoring.drafts import FlowFile
from headrace.authoring.node_types import condition_fields
from headrace.authoring.references import References
from headrace.authoring.rewriting import rewrite
from headrace.common.errors import HeadraceError
from headrace.config.document import Document

_NOT_TEMPLATES = ("type", "name", "code")


def mappings_in(flow: Any, key: str) -> list[dict[str, Any]]:
    """A flow's nodes or edges, without any that are too broken to draw."""
    written = flow.get(key) if isinstance(flow, dict) else None
    return [part for part in written if isinstance(part, dict)] if isinstance(written, list) else []


def name_of(part: Mapping[str, Any], key: str = "name") -> str:
    return str(part.get(key, "")).strip()


def names_in(flow: Any) -> set[str]:
    return set(map(name_of, mappings_in(flow, "nodes")))


def rename(flow: dict[str, Any], stem: str, names: Mapping[str, str]) -> None:
    """Apply all renames at the same time, in place. `names` has the new name for each old one."""
    nodes, edges = mappings_in(flow, "nodes"), mappings_in(flow, "edges")
    _redirect_expressions(flow, names)
    for group, key in ((nodes, "name"), (nodes, "targetNodeId"), (edges, "source"), (edges, "target")):
        for part in group:
            if name_of(part, key) in names:
                part[key] = names[name_of(part, key)]
    redirect_jumps(flow, {f"{stem}/{old}": f"{stem}/{new}" for old, new in names.items()})
    if isinstance(flow.get("layout"), dict):
        flow["layout"] = {names.get(name, name): place for name, place in flow["layout"].items()}


def update_other_flows(
    others: Collection[FlowFile], stem: str, renames: list[tuple[str, str]]
) -> dict[FlowFile, str]:
    """The new text of each other flow that refers to a node which the flow `stem` has renamed."""
    written = {flow: Document(flow.file, flow.text).data for flow in others}
    taken = set().union(*map(names_in, written.values()))
    texts = {}
    for flow, before in written.items():
        after = deepcopy(before)
        for old, new in renames:
            redirect_jumps(after, {f"{stem}/{old}": f"{stem}/{new}"})
            if old not in taken:  # Otherwise the bare name may mean another flow's node.
                redirect_jumps(after, {old: f"{stem}/{new}" if new in taken else new})
                if _redirect_expressions(after, {old: new}) and new in names_in(after):
                    message = f'{flow.file} reads "{old}", and has a "{new}" of its own. Choose another name.'
                    raise HeadraceError("bad_request", message)
        if after != before:
            texts[flow] = rewrite(flow.text, before, after, flow.file)
    return texts


def redirect_jumps(flow: Any, targets: Mapping[str, str]) -> None:
    """A call to a flow names a node only as `file-stem/name`."""
    for node in mappings_in(flow, "nodes"):
        for key in ("targetNodeId", "flow") if "/" in name_of(node, "flow") else ("targetNodeId",):
            if name_of(node, key) in targets:
                node[key] = targets[name_of(node, key)]


def _redirect_expressions(flow: Any, names: Mapping[str, str]) -> bool:
    """Returns whether any changed."""
    nodes, edges = mappings_in(flow, "nodes"), mappings_in(flow, "edges")
    # A merge emits `{source name: output}`, so node names are also keys of its output and of the next `input`.
    merges = {name_of(node) for node in nodes if node.get("type") == "merge"}
    after_merge = merges | {name_of(edge, "target") for edge in edges if name_of(edge, "source") in merges}
    plain, merged = (References(names, {"nodes", *merges, *more}) for more in ((), ("input",)))
    changes = [
        _redirect(
            node, condition_fields(name_of(node, "type")), merged if name_of(node) in after_merge else plain
        )
        for node in nodes
    ]
    changes += [
        _redirect(edge, ("condition",), merged if name_of(edge, "source") in merges else plain)
        for edge in edges
    ]
    return any(changes)


def _redirect(part: dict[str, Any], conditions: Collection[str], references: References) -> bool:
    before = part.copy()
    for key, value in before.items():
        if key in conditions or key == "allowIf":
            part[key] = references.in_script(value)
        elif key == "approval" and isinstance(value, dict) and "when" in value:
            part[key] = value | {"when": references.in_script(value["when"])}
        elif key not in _NOT_TEMPLATES:
            part[key] = references.in_templates(value)
    return part != before
