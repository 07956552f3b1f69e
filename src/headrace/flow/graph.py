"""Compiles a project's files into one graph: settings validated, templates parsed, edges indexed."""

import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, Literal

from headrace.common import limits
from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.document import Document, Location
from headrace.config.policies import Permission
from headrace.config.problems import Problem
from headrace.flow.node import AnyNode, Edge, Routes, compiled_fields
from headrace.flow.playbooks import Playbook
from headrace.flow.schema import END, EdgeSettings, FlowSettings, Handle
from headrace.script.javascript import Script
from headrace.script.scope import CUSTOMER
from headrace.script.templates import Compiled

TEST_RUN_SUFFIX = "~test"
"""The suffix of a draft's id in a test run, so that its sessions stay apart from real ones."""
Catalog = Mapping[str, type[AnyNode]]
Sources = Mapping[str, str]
"""The text of each flow and playbook, by its path in the project."""


class Flow:
    step_limit: int
    graph: "Graph"

    def __init__(self, file: str, text: str, catalog: Catalog) -> None:
        self.file = file
        self.id = unicodedata.normalize("NFC", PurePosixPath(file).stem)
        self.identity = self.id
        """What its conversations and variables are stored under. A rename does not change it."""
        self.real_id = self.id.removesuffix(TEST_RUN_SUFFIX)
        self.document = document = Document(file, text)
        self.problems = document.problems
        self.nodes: dict[str, AnyNode] = {}
        self.declared: set[str] = set()
        """Also holds the names of nodes with wrong settings, so that one mistake is reported once."""
        self.edges: list[Edge] = []
        written = document.data if isinstance(document.data, dict) else {}
        valid = document.data is not None and document.validate(FlowSettings, document.data)
        self.settings = valid or FlowSettings()
        self.name = self.settings.name or self.id
        for key, add in (("nodes", self._add_node), ("edges", self._add_edge)):
            for index, item in enumerate(written[key] if isinstance(written.get(key), list) else ()):
                add(item, (key, index), catalog)
        self.is_incomplete = bool(self.problems)

    def report(self, severity: Literal["error", "warning"], node: AnyNode, message: str, field: str) -> None:
        line = self.document.line((*node.location, *field.split(".")))
        self.problems.append(
            Problem(self.file, line, f'"{node.name}": {message}', severity, node.name, field)
        )

    def _add_node(self, written: Any, at: Location, catalog: Catalog) -> None:
        if not isinstance(written, dict) or not isinstance(written.get("type"), str):
            self.document.error(at, 'a node needs a "type" and a "name".')
            return
        name = str(written.get("name", "")).strip()
        if name in self.declared or name == END:
            self.document.error((*at, "name"), f'the name "{name}" is taken. Choose another.', name, "name")
            return
        self.declared.add(name)
        if written["type"] in catalog:
            written = catalog[written["type"]].respell(written)
        if written["type"] not in catalog:
            message = f'unknown node type "{written["type"]}".{did_you_mean(written["type"], catalog)}'
            self.document.error((*at, "type"), message, name, "type")
            return
        node_type = catalog[written["type"]]
        if settings := self.document.validate(node_type.settings_model, written, at, name):
            self.nodes[name] = node_type(settings, self, at)

    def _add_edge(self, written: Any, at: Location, _: Catalog) -> None:
        edge = self.document.validate(EdgeSettings, written, at)
        if edge is None:
            return
        for end, word, name in (("source", "from", edge.source), ("target", "to", edge.target)):
            if name not in self.declared and (end, name) != ("target", END):
                hint = did_you_mean(name, self.declared)
                self.document.error((*at, end), f'edge {word} "{name}": no such node.{hint}')
        source, target = self.nodes.get(edge.source), self.nodes.get(edge.target)
        if source is None or (target is None and edge.target != END):
            return
        if reason := refusal(edge, source, target):
            self.document.error(at, f'edge from "{edge.source}" to "{edge.target}": {reason}', source.name)
            return
        self.edges.append(Edge(edge, target, at))
        if target and edge.handle:
            target.attached.setdefault(edge.handle, []).append(source)
            source.attached_to.append(target)
        else:
            source.connect(self.edges[-1])


def refusal(edge: EdgeSettings, source: AnyNode, target: AnyNode | None) -> str | None:
    """Why an edge cannot be added, if it cannot."""
    if edge.handle:
        return _attachment_refusal(edge.handle, source, target)
    if not source.ports and source.attaches_as:
        return f'a {source.type_name} has no output. Attach it with "type: {source.attaches_as}".'
    if edge.port not in (*source.ports, "error"):
        return f'there is no port "{edge.port}", only {", ".join((*source.ports, "error"))}.'
    if target and not target.takes_input:
        return f"a {target.type_name} takes no input."
    routes = source.routes.get(edge.port)
    if routes and routes.chooses == (edge.type == "stepForward"):
        return "one output cannot have both stepForward and conditional edges. Put a junction between them."
    if routes and routes.otherwise and edge.condition == "else":
        return 'this output already has an "else" edge.'
    return None


def _attachment_refusal(handle: Handle, source: AnyNode, target: AnyNode | None) -> str | None:
    if handle not in (source.attaches_as, source.also_attaches_as):
        return f"a {source.type_name} cannot be attached as {'' if handle == 'knowledge' else 'a '}{handle}."
    if target is None or handle not in target.handles:
        return f"a {target.type_name if target else END} takes no {handle}."
    if source is target or source in target.attached.get(handle, ()):
        return "it is attached already."
    if source.keeps_history and not target.takes_history:
        return f"a {target.type_name} uses its session's messages, and takes no {source.type_name}."
    rivals = [each for each in target.attached.get(handle, ()) if each.keeps_history == source.keeps_history]
    if handle in ("memory", "model") and rivals:
        return f"only one {handle} can be attached."
    return None


class Graph:
    """One version of all of a project's flows. Its nodes and edges never change once it is built."""

    def __init__(self, sources: Sources, catalog: Catalog, version: int = 0) -> None:
        self.sources = sources
        self.version = version
        self.playbooks = [
            Playbook(file, sources[file]) for file in sorted(sources) if file.startswith("playbooks/")
        ]
        self.files = [
            Flow(file, text, catalog) for file, text in sources.items() if file.startswith("flows/")
        ]
        self.flows: dict[str, Flow] = {}
        for flow in self.files:
            if (first := self.flows.setdefault(flow.id, flow)) is not flow:
                flow.document.error((), f"{first.file} has the same stem. Rename one of them.")
        self.nodes = {node.id: node for flow in self.flows.values() for node in flow.nodes.values()}
        for flow in self.files:
            flow.graph = self
            flow.step_limit = flow.settings.max_steps or limits.STEPS + len(self.nodes)
        self.slow_scripts: dict[tuple[AnyNode, str | None], set[Script]] = {}
        """The scripts that have proved slow, by their node, and their port if they are conditions."""
        self.middleware: dict[int, Callable[..., Awaitable[Any]]] = {}
        """What its nodes add to the chain that every effect passes through, by `Stage`."""
        self.identities: dict[str, str] = {}
        """The identities that differ from what the flow's or node's id would give, by that id."""
        self.by_identity = {node.identity: node for node in self.nodes.values()}
        self._stored_names: dict[str, str] = {}
        self._upstream: dict[AnyNode, set[AnyNode]] = {}
        for node in self.nodes.values():
            node.link(self)
            if node.settings.can_stay_on_node:
                node.routes.setdefault("main", Routes(chooses=True))

    @property
    def problems(self) -> list[Problem]:
        parts: list[Flow | Playbook] = [*self.files, *self.playbooks]
        return sorted(problem for part in parts for problem in part.problems)

    @property
    def has_examples(self) -> bool:
        return any(routes.has_examples for node in self.nodes.values() for routes in node.routes.values())

    @cached_property
    def by_name(self) -> dict[str, list[AnyNode]]:
        named: dict[str, list[AnyNode]] = {}
        for node in self.nodes.values():
            named.setdefault(node.name, []).append(node)
        return named

    @cached_property
    def flows_reading_messages(self) -> set[Flow]:
        """The flows whose runs may reach a template that reads the session's messages, which must be loaded first."""
        if any(_reads_messages(book.prompt) for book in self.playbooks):
            return set(self.flows.values())
        readers = {flow for flow, _, field in self.compiled_fields() if _reads_messages(field)}
        nodes = [node for flow in readers for node in flow.nodes.values()]
        return readers | {node.flow for node in reach(nodes, lambda node: (*node.sources, *node.attached_to))}

    @cached_property
    def asks_for_confirmations(self) -> bool:
        settings = (node.settings for node in self.nodes.values())
        return any(isinstance(each, Permission) and each.confirm for each in settings)

    @cached_property
    def uses_customer_memory(self) -> bool:
        fields = (
            *(field for _, _, field in self.compiled_fields()),
            *(book.prompt for book in self.playbooks),
        )
        is_read = any(field.may_read(CUSTOMER, "memory") for field in fields)
        return is_read or any(
            node.attaches_as == "memory" and not node.keeps_history for node in self.nodes.values()
        )

    def assign_identities(self, identities: Mapping[str, str]) -> None:
        """Set the identities of flows and nodes.

        A node that is not listed is identified by its flow and name.
        """
        self.identities = {}
        for flow in self.flows.values():
            flow.identity = identities.get(flow.id, flow.id)
            for node in flow.nodes.values():
                usual = f"{flow.real_id if node.shares_state_with_drafts else flow.identity}/{node.name}"
                node.identity = identities.get(node.id, usual)
                self.identities |= {node.id: node.identity} if node.identity != usual else {}
            self.identities |= {flow.id: flow.identity} if flow.identity != flow.id else {}
        self.by_identity = {node.identity: node for node in self.nodes.values()}
        stored = {node.name: node.identity.partition("/")[2] for node in self.nodes.values()}
        self._stored_names = {name: first for name, first in stored.items() if name != first}

    def under_stored_names(self, outputs: dict[str, Any]) -> dict[str, Any]:
        """Key outputs by their nodes' original names, so that a waiting conversation keeps them through renames."""
        return {self._stored_names.get(name, name): value for name, value in outputs.items()}

    def under_present_names(self, outputs: dict[str, Any]) -> dict[str, Any]:
        present = {first: name for name, first in self._stored_names.items()}
        return {present.get(name, name): value for name, value in outputs.items()}

    def flow_identity(self, id: str) -> str:
        """The identity of a flow. For one that is no longer live, the id is taken as the identity."""
        return self.flows[id].identity if id in self.flows else id

    def flow_id(self, identity: str) -> str:
        """What the flow with this identity is called now."""
        return next((flow.id for flow in self.flows.values() if flow.identity == identity), identity)

    def compiled_fields(self) -> Iterable[tuple[Flow, Location, Compiled]]:
        for flow in self.flows.values():
            parts: list[AnyNode | Edge] = [*flow.nodes.values(), *flow.edges]
            for part in parts:
                for location, field in compiled_fields(part.settings, part.location):
                    yield flow, location, field

    def find(self, name: str, near: Flow | None = None, *, only_triggers: bool = False) -> AnyNode:
        """A node by `name` or `file-stem/name`, looking in the flow `near` first."""
        if near and name in near.nodes:
            return near.nodes[name]
        named = [self.nodes[name]] if name in self.nodes else self.by_name.get(name, [])
        found = [node for node in named if node.is_trigger or not only_triggers]
        if len(found) > 1:
            raise HeadraceError(
                "ambiguous", f'"{name}" is in several flows. Write {" or ".join(n.id for n in found)}.'
            )
        if not found:
            known = [node.name for node in self.nodes.values() if node.is_trigger or not only_triggers]
            kind = "trigger" if only_triggers else "node"
            raise HeadraceError("not_found", f'There is no {kind} "{name}".{did_you_mean(name, known)}')
        return found[0]

    def upstream(self, node: AnyNode) -> set[AnyNode]:
        """The nodes from which a run can get to `node`."""
        if node not in self._upstream:
            self._upstream[node] = reach([node], lambda each: each.sources)
        return self._upstream[node]


def _reads_messages(field: Compiled) -> bool:
    paths = (("messages",), ("state", "messages"))
    return any(each.may_read(path) for each in field.expressions for path in paths)


def reach(starts: Iterable[AnyNode], neighbours: Callable[[AnyNode], Iterable[AnyNode]]) -> set[AnyNode]:
    """All nodes that are one or more steps from `starts`."""
    found: set[AnyNode] = set()
    frontier = list(starts)
    while frontier:
        for node in neighbours(frontier.pop()):
            if node not in found:
                found.add(node)
                frontier.append(node)
    return found
