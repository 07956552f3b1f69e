"""Finds what is wrong with a graph as a whole, without running any of it."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.config.channels import Notify
from headrace.config.policies import EffectPolicy, Gate, Permission
from headrace.config.problems import Problem
from headrace.config.project import ProjectSettings
from headrace.config.value_schemas import MemorySchema
from headrace.flow.graph import Graph, reach
from headrace.flow.node import AnyNode
from headrace.flow.references import check_references
from headrace.script.scope import BUILT_IN_NAMES, CUSTOMER, Keys
from headrace.script.templates import Compiled, Template
from headrace.security.secrets import REFERENCE, Secrets

if TYPE_CHECKING:
    from headrace.tools.definition import Tool
    from headrace.tools.toolbox import Toolbox

_FIELDS_OF = {
    "system": ("currentTime", "sessionId", "runId"),
    "state": ("memory", "messages", "sessionId"),
    CUSTOMER: ("id", "name", "channel", "memory"),
}
Finding = tuple[Literal["error", "warning"], str]


@dataclass
class Check:
    graph: Graph
    settings: ProjectSettings
    secrets: Secrets
    toolbox: "Toolbox"
    root: Path
    """The project's folder."""
    is_public: bool = False
    """Whether the server listens beyond loopback."""
    _claims: dict[Hashable, AnyNode] = field(default_factory=dict)
    _extra_names: dict[int, Iterable[str] | None] = field(default_factory=dict)

    def claim(self, node: AnyNode, thing: Hashable) -> AnyNode | None:
        """Take something that only one node may have. Returns the node that has it already, if any."""
        owner = self._claims.setdefault(thing, node)
        return None if owner is node else owner

    def allow_names(self, compiled: Compiled | None, names: Iterable[str] | None) -> None:
        """Declare names that a node adds to one field's scope. None stands for any name."""
        self._extra_names[id(compiled)] = names

    @cached_property
    def memory_schema(self) -> MemorySchema:
        return MemorySchema(self.settings.memory)

    def tool(self, node: AnyNode, field: str, name: str) -> "Tool | None":
        tool: Tool | None = self.attempt(node, field, lambda: self.toolbox.get(name))
        return tool

    def secret(self, node: AnyNode, field: str, setting: str) -> None:
        """Check a setting that holds a credential, and have its value hidden from now on."""
        if not REFERENCE.search(setting):
            node.warn(
                "a secret in a flow file ends up in git. Write ${secret.NAME}: see headrace keys set.", field
            )
        try:
            self.secrets.hide(self.secrets.expand(setting))
            for reference in REFERENCE.findall(setting):
                self.secrets.hide(self.secrets.look_up(*reference))
        except HeadraceError as error:
            node.warn(error.message, field)

    def channel(self, node: AnyNode, field: str, name: str) -> None:
        if name not in (known := self.settings.channels):
            node.error(f'headrace.yaml has no channel "{name}".{did_you_mean(name, known)}', field)

    def gate(self, node: AnyNode, field: str, gate: Gate | None) -> None:
        self.notify(node, f"{field}.notify", gate.notify if gate else None)

    def notify(self, node: AnyNode, field: str, notify: Notify | None) -> None:
        if notify is None:
            return
        self.channel(node, f"{field}.channel", notify.channel)
        if (channel := self.settings.channels.get(notify.channel)) and channel.kind == "web":
            node.error("staff cannot be told on a web channel. Use another kind.", f"{field}.channel")
        if self.settings.cluster and not self.settings.server.public_url:
            node.warn("set server.publicUrl in headrace.yaml, so that workers can give staff a link.", field)

    def attempt(self, node: AnyNode, field: str, action: Callable[[], Any]) -> Any:
        """Report the error that `action` raises, if it does."""
        try:
            return action()
        except HeadraceError as error:
            node.error(error.message, field)
            return None

    def run(self) -> None:
        """Run all checks, and add what they find to the graph's problems."""
        nodes = list(self.graph.nodes.values())
        for node in nodes:
            node.check(self)
            _check_wait(node, self.graph)
            self._check_permission(node)
        for node in nodes:
            check_references(node, self.secrets)
        self._check_expressions()
        _check_reachable(nodes)
        _check_loops(nodes)

    def _check_permission(self, node: AnyNode) -> None:
        if not isinstance(settings := node.settings, Permission):
            return
        for template in settings.permission_templates:
            self.allow_names(template, None)
        is_action = isinstance(settings, EffectPolicy) and not node.calls_model
        if (settings.allow_if or settings.confirm) and node.sources and not is_action:
            name = "allowIf" if settings.allow_if else "confirm"
            node.error(f'"{name}" works on a {node.type_name} only where it is attached as a tool.', name)

    def _check_expressions(self) -> None:
        declared = {name for flow in self.graph.files for name in flow.declared}
        for flow, location, compiled in self.graph.compiled_fields():
            owner = flow.document.data[location[0]][location[1]]
            name = str(owner.get("name", owner.get("source")))
            for severity, message in self._findings(compiled, declared):
                line, at = flow.document.line(location), ".".join(map(str, location[2:]))
                flow.problems.append(Problem(flow.file, line, f'"{name}": {message}', severity, name, at))
        for playbook in self.graph.playbooks:
            for severity, message in self._findings(playbook.prompt, declared):
                playbook.problems.append(Problem(playbook.file, 1, message, severity))

    def _findings(self, compiled: Compiled, declared: set[str]) -> Iterable[Finding]:
        extra = self._extra_names.get(id(compiled), ())
        if extra is not None:
            for keys in dict.fromkeys(keys for each in compiled.expressions for keys in each.paths):
                if keys[0] not in extra and (finding := self._check_path(keys, declared, extra)):
                    yield finding
        for reference in compiled.references if isinstance(compiled, Template) else ():
            try:
                self.secrets.look_up(*reference)
            except HeadraceError as error:
                yield "warning", error.message

    def _check_path(self, keys: Keys, declared: set[str], extra: Iterable[str]) -> Finding | None:
        if keys[:2] == ("state", "memory"):
            keys = keys[1:]
        name, *rest = keys
        if name == "nodes" and rest:
            name, *rest = rest
        elif name in BUILT_IN_NAMES:
            if any(node.ports and not node.is_trigger for node in self.graph.by_name.get(name, ())):
                return (
                    "warning",
                    f"this reads the built-in {name}. For the node of that name, write nodes['{name}'].",
                )
            if name == "memory" and self.settings.memory:
                return _unknown_field("warning", name, rest, self.settings.memory)
            return _unknown_field("error", name, rest, _FIELDS_OF.get(name))
        if name == CUSTOMER and name not in declared:
            return _unknown_field("error", name, rest, _FIELDS_OF[name])
        if name not in declared:
            hint = did_you_mean(name, [*declared, *BUILT_IN_NAMES, *extra])
            return "error", f'"{name}" is neither a node nor a built-in name.{hint}'
        namesakes = self.graph.by_name.get(name, [])
        if len(namesakes) != 1 or namesakes[0].into:
            return None
        return _unknown_field("warning", name, rest, namesakes[0].output_fields)


def _unknown_field(
    severity: Literal["error", "warning"], name: str, rest: list[str], known: Iterable[str] | None
) -> Finding | None:
    if known is None or not rest or rest[0] in known:
        return None
    hint = did_you_mean(rest[0], known) or f" It has {', '.join(known)}."
    return severity, f'{name} has no field "{rest[0]}".{hint}'


def _check_wait(node: AnyNode, graph: Graph) -> None:
    if not node.settings.human_in_the_loop:
        return
    if "main" not in node.routes:
        node.warn(
            "waits for a message that can lead nowhere. Add an edge, or canStayOnNode.", "humanInTheLoop"
        )
    for merge in reach([node], lambda each: each.targets):
        if merge.gathers and _is_on_a_fork(node, merge, graph):
            node.error(
                f'cannot wait for the user between a fork and its merge, "{merge.name}".', "humanInTheLoop"
            )


def _is_on_a_fork(node: AnyNode, merge: AnyNode, graph: Graph) -> bool:
    """Whether a fork before the node has another branch that leads to the merge."""
    before = {node} | reach([node], lambda each: () if each.gathers else each.sources)
    leading = graph.upstream(merge) | {merge}
    branches = (routes.forward for fork in before - {node} for routes in fork.routes.values())
    return any(
        before.intersection(targets) and len(leading.intersection(targets)) > 1 for targets in branches
    )


def _check_reachable(nodes: list[AnyNode]) -> None:
    triggers = [node for node in nodes if node.is_trigger]
    used = reach(
        triggers, lambda node: [*node.targets, *(n for each in node.attached.values() for n in each)]
    )
    # An edge that was refused would make all that follows it look unreachable.
    broken = {node.flow for node in nodes if any(p.severity == "error" for p in node.flow.problems)}
    for node in nodes:
        if not node.is_trigger and node not in used and node.flow not in broken:
            node.warn("no trigger leads here, so it never runs.")


def _check_loops(nodes: list[AnyNode]) -> None:
    """Warn of loops that neither wait nor have a way out."""
    never_waiting = [node for node in nodes if not node.pauses and not node.settings.human_in_the_loop]
    follows: dict[AnyNode, list[AnyNode]] = {}
    for node in never_waiting:
        if routes := node.routes.get("main"):
            follows[node] = routes.forward if routes.edges else [node]
    while True:
        try:
            TopologicalSorter(follows).prepare()
            return
        except CycleError as found:
            cycle: list[AnyNode] = found.args[1][::-1]
            path = " > ".join(node.name for node in cycle)
            cycle[0].warn(f"the loop {path} never waits or ends. Add a condition, a delay or humanInTheLoop.")
            del follows[cycle[0]]
