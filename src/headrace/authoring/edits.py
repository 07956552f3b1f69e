"""The changes that the canvas and the forms make to a flow. Each is a small record, applied to plain values."""

from contextlib import suppress
from copy import deepcopy
from itertools import count
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationError

from headrace.authoring import renaming
from headrace.authoring.node_types import unchecked_node
from headrace.authoring.renaming import mappings_in, name_of, names_in
from headrace.authoring.rewriting import read, rewrite
from headrace.common.errors import HeadraceError
from headrace.config.document import Document
from headrace.config.settings import Settings
from headrace.flow.graph import refusal
from headrace.flow.schema import END, HANDLES, EdgeSettings, Handle, NodeSettings
from headrace.script.scope import BUILT_IN_NAMES

Flow = dict[str, Any]
Point = tuple[float, float]
_RESERVED = {END, *BUILT_IN_NAMES}


class Set(Settings):
    """Change fields of a node, of an edge, or else of the flow itself. null removes a field."""

    op: Literal["set"]
    node: str | None = None
    edge: int | None = None
    values: dict[str, Any]

    def apply(self, flow: Flow, stem: str) -> None:
        part = flow
        if self.node is not None:
            part = _node(flow, self.node)
        elif self.edge is not None:
            part = _edge(flow, self.edge)
        for key, value in self.values.items():
            if value is None:
                part.pop(key, None)
            else:
                part[key] = value


class Add(Settings):
    """Add the nodes and edges of a piece of YAML. A name that is taken gets a number."""

    op: Literal["add"]
    yaml: str
    at: Point | None = None
    """Where its top left corner goes."""

    def apply(self, flow: Flow, stem: str) -> None:
        document = Document("", self.yaml)
        fragment, nodes = document.data, mappings_in(document.data, "nodes")
        if nodes and document.problems:
            raise _bad_edit(
                f"Line {document.problems[0].line} of what was pasted: {document.problems[0].message}"
            )
        if not nodes or not all(name_of(node) and name_of(node, "type") for node in nodes):
            raise _bad_edit('That is not a list of "nodes", each with a "type" and a "name".')
        own, taken = names_in(fragment), _RESERVED | names_in(flow)
        names: dict[str, str] = {}
        for name in sorted(own & taken):
            numbered = (f"{name.rstrip('0123456789')}{number}" for number in count(2))
            names[name] = next(each for each in numbered if each not in taken and each not in own)
            taken.add(names[name])
        renaming.rename(fragment, stem, names)
        for key in ("nodes", "edges"):
            if added := mappings_in(fragment, key):
                flow[key] = [*_list(flow, key), *added]
        if self.at:
            layout = layout_of(fragment)
            places = {
                name: layout.get(name, (0, 96 * index)) for index, name in enumerate(map(name_of, nodes))
            }
            left, top = (min(axis) for axis in zip(*places.values(), strict=True))
            _set_positions(
                flow, {n: (x - left + self.at[0], y - top + self.at[1]) for n, (x, y) in places.items()}
            )


class Remove(Settings):
    """Remove nodes and edges. Removing a node also removes its edges."""

    op: Literal["remove"]
    nodes: list[str] = Field(default_factory=list)
    edges: list[int] = Field(default_factory=list)

    def apply(self, flow: Flow, stem: str) -> None:
        names = set(self.nodes)
        gone = {id(_edge(flow, index)) for index in self.edges}
        gone |= {id(node) for node in mappings_in(flow, "nodes") if name_of(node) in names}
        gone |= {
            id(e) for e in mappings_in(flow, "edges") if names & {name_of(e, "source"), name_of(e, "target")}
        }
        for key in ("nodes", "edges"):
            if _list(flow, key):
                flow[key] = [part for part in flow[key] if id(part) not in gone]
        if layout_of(flow):
            flow["layout"] = {name: place for name, place in flow["layout"].items() if name not in names}


class Move(Settings):
    op: Literal["move"]
    places: dict[str, Point]

    def apply(self, flow: Flow, stem: str) -> None:
        _set_positions(flow, self.places)


class Rename(Settings):
    op: Literal["rename"]
    node: str
    to: str

    def apply(self, flow: Flow, stem: str) -> None:
        _node(flow, self.node)
        try:
            name = NodeSettings(type="", name=self.to).name
        except ValidationError:
            raise _bad_edit("A name has 1 to 200 characters, and no slash.") from None
        if name != self.node and name in _RESERVED | names_in(flow):
            raise _bad_edit(f'The name "{name}" is taken. Choose another.')
        if name != self.node and any(
            name_of(node, "targetNodeId") == name for node in mappings_in(flow, "nodes")
        ):
            raise _bad_edit(
                f'A jump to another "{name}" would then lead here. Change it, or choose another name.'
            )
        renaming.rename(flow, stem, {self.node: name})


class Connect(Settings):
    """Add an edge. If its output already has conditional edges, it gets their type and an empty condition."""

    op: Literal["connect"]
    source: str
    target: str
    port: str = "main"
    type: Literal["stepForward", Handle] = "stepForward"

    def apply(self, flow: Flow, stem: str) -> None:
        written: dict[str, Any] = self.model_dump(exclude={"op"}, exclude_defaults=True)
        source = unchecked_node(_node(flow, self.source))
        target = None if self.target == END else unchecked_node(_node(flow, self.target))
        if self.source == self.target:
            target = source
        for other in mappings_in(flow, "edges"):
            kind, ends = edge_type(other), (name_of(other, "source"), name_of(other, "target"))
            if self.type != "stepForward":
                if target and (kind, ends[1]) == (self.type, self.target):
                    with suppress(HeadraceError):  # The check reports an edge from an unknown node.
                        attached = source if ends[0] == self.source else unchecked_node(_node(flow, ends[0]))
                        target.attached.setdefault(self.type, []).append(attached)
            elif (ends[0], name_of(other, "port") or "main") == (self.source, self.port):
                if kind == "stepForward" and ends[1] == self.target:
                    raise _bad_edit(f'"{self.source}" already leads to "{self.target}".')
                if kind == "promptCondition" or (kind == "logicalCondition" and "type" not in written):
                    written["type"] = kind
        if reason := refusal(EdgeSettings.model_construct(**written), source, target):
            raise _bad_edit(f'Cannot connect "{self.source}" to "{self.target}": {reason}')
        flow["edges"] = [*_list(flow, "edges"), written]


Edit = Annotated[Set | Add | Remove | Move | Rename | Connect, Field(discriminator="op")]


def edit(text: str, stem: str, edits: list[Edit]) -> str:
    document = read(text)
    if document.problems or not isinstance(document.data, dict):
        causes = (f"Line {problem.line}: {problem.message}" for problem in document.problems)
        raise _bad_edit(f"{next(causes, 'The file is not a flow.')} Fix it in the YAML view first.")
    flow = deepcopy(document.data)
    for each in edits:
        each.apply(flow, stem)
    return rewrite(text, document.data, flow)


def edge_type(edge: dict[str, Any]) -> str:
    """The type that the flow's loader would infer. It also works for an edge that is not valid yet."""
    implied = (
        "logicalCondition"
        if "condition" in edge
        else "promptCondition"
        if edge.keys() & {"prompt", "examples"}
        else ""
    )
    written = name_of(edge, "type") or implied or "stepForward"
    kinds = ("stepForward", "logicalCondition", "promptCondition", *HANDLES)
    return next((kind for kind in kinds if kind.lower() == written.lower()), written)


def layout_of(flow: Flow) -> dict[str, Point]:
    layout = flow.get("layout")
    places = {}
    for name, place in layout.items() if isinstance(layout, dict) else ():
        match place:
            case [int(x) | float(x), int(y) | float(y)] if abs(x) + abs(y) < 1e9:
                places[name] = (x, y)
    return places


def _set_positions(flow: Flow, places: dict[str, Point]) -> None:
    layout = flow["layout"] if layout_of(flow) else {}
    flow["layout"] = layout | {name: [round(x), round(y)] for name, (x, y) in places.items()}


def _list(flow: Flow, key: str) -> list[Any]:
    written = flow.get(key) or []
    if not isinstance(written, list):
        raise _bad_edit(f'"{key}" is not a list. Fix it in the YAML view first.')
    return written


def _node(flow: Flow, name: str) -> dict[str, Any]:
    for node in mappings_in(flow, "nodes"):
        if name_of(node) == name:
            return node
    raise _bad_edit(f'There is no node "{name}".')


def _edge(flow: Flow, index: int) -> dict[str, Any]:
    edges = mappings_in(flow, "edges")
    if not 0 <= index < len(edges):
        raise _bad_edit(f"There is no edge number {index}.")
    return edges[index]


def _bad_edit(message: str) -> HeadraceError:
    return HeadraceError("bad_request", message)
