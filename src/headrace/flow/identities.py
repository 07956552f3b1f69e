"""Recognises flows, nodes and Python tools that a deploy has renamed, so that they keep what is stored about them.

Conversations, guards' histories and `onceKey`s are stored under an *identity*: the id at the first deploy.
"""

import hashlib
import inspect
import re
from collections.abc import Iterable, Mapping, Sequence
from types import CodeType
from typing import NamedTuple

from headrace.common.values import pack, to_text
from headrace.flow.graph import Flow, Graph
from headrace.flow.node import AnyNode
from headrace.tools.definition import Tool

_MENTION = re.compile(r"""(?<![\w./"-])[\w-]+(?=[.\[}])|(?<=nodes\[')[^']+""")
_TOOLS = "tools/"
"""The flow identity under which Python tools are listed."""
_MAX_REMOVED = 2000
_ALIKE = 0.5
"""Two flows are the same one if they share this part of their nodes' names and settings."""
_ALIKE_IF_REMOVED_EARLIER = 0.8


class IdentityRecord(NamedTuple):
    """A flow, node or tool that has been live."""

    identity: str
    name: str
    flow: str | None
    """For a node, the identity of its flow."""
    fingerprints: list[str]


def carry_over(graph: Graph, live: Graph, removed_earlier: Iterable[IdentityRecord]) -> list[IdentityRecord]:
    """Give the graph its identities. Returns the removed flows and nodes, which a later deploy may bring back."""
    known = [*map(_known_flow, live.flows.values()), *map(_known_node, live.nodes.values())]
    matcher = _Matcher([*known, *(IdentityRecord(*each) for each in removed_earlier)], graph.version)
    flows = matcher.flows(graph, live)
    graph.assign_identities(flows)
    graph.assign_identities(
        flows | matcher.members({id: _known_node(node) for id, node in graph.nodes.items()})
    )
    return list(matcher.free.values())[:_MAX_REMOVED]


def carry_over_tools(
    tools: Mapping[str, Tool], known_earlier: Sequence[IdentityRecord]
) -> list[IdentityRecord]:
    """Give the tools their identities. Returns all tools that are known now, the present ones first."""
    matcher = _Matcher([IdentityRecord(*each) for each in known_earlier], len(known_earlier))
    present = {
        name: IdentityRecord(name, name, _TOOLS, _code_fingerprints(tool)) for name, tool in tools.items()
    }
    for name, identity in matcher.members(present).items():
        tools[name].identity = identity
    present_now = [each._replace(identity=tools[name].identity) for name, each in present.items()]
    return [*present_now, *list(matcher.free.values())[:_MAX_REMOVED]]


class _Matcher:
    """A name that still exists keeps its identity. The rest are matched by their fingerprints."""

    def __init__(self, newest_first: list[IdentityRecord], version: int) -> None:
        """`version` is appended to a new identity whose plain form has been used before."""
        self.free = {each.identity: each for each in newest_first}
        self._ever_used = set(self.free)
        self._version = version

    def flows(self, graph: Graph, live: Graph) -> dict[str, str]:
        found = {id: self._take(live.flows[id].identity) for id in graph.flows.keys() & live.flows.keys()}
        just_removed = {flow.identity for flow in live.flows.values()}
        added = [_known_flow(flow) for flow in graph.flows.values() if flow.id not in found]
        removed = [each for each in self.free.values() if each.flow is None]
        pairs = [(_likeness(new, old), new, old) for new in added for old in removed]
        for likeness, new, old in sorted(pairs, key=lambda pair: -pair[0]):
            is_alike = likeness >= (_ALIKE if old.identity in just_removed else _ALIKE_IF_REMOVED_EARLIER)
            if (is_alike or new.name == old.name) and new.name not in found and old.identity in self.free:
                found[new.name] = self._take(old.identity)
        return {id: found.get(id) or self._unused(id) for id in graph.flows}

    def members(self, present: dict[str, IdentityRecord]) -> dict[str, str]:
        """The identities of nodes or tools, by their ids."""
        by_name = {(each.flow, each.name): each.identity for each in reversed(self.free.values())}
        found = {
            id: self._take(identity)
            for id, member in present.items()
            if (identity := by_name.get((member.flow, member.name)))
        }
        by_fingerprint: dict[str, list[str]] = {}
        for each in self.free.values():
            for fingerprint in each.fingerprints if each.flow else ():
                by_fingerprint.setdefault(fingerprint, []).append(each.identity)
        for id, member in present.items():
            if id not in found:
                alike = (each for key in member.fingerprints for each in by_fingerprint.get(key, ()))
                identity = next((each for each in alike if each in self.free), None)
                found[id] = self._take(identity) if identity else self._unused(member.identity)
        return found

    def _take(self, identity: str) -> str:
        return self.free.pop(identity).identity

    def _unused(self, wanted: str) -> str:
        return f"{wanted}@{self._version:x}" if wanted in self._ever_used else wanted


def _known_flow(flow: Flow) -> IdentityRecord:
    nodes = flow.nodes.values()
    features = [
        *((node.type_name, node.name) for node in nodes),
        *(_without_names(node.written, flow) for node in nodes),
    ]
    return IdentityRecord(flow.identity, flow.id, None, list(map(_digest, features)))


def _known_node(node: AnyNode) -> IdentityRecord:
    exact = node.fingerprints()
    fingerprints = [*exact, *(_without_names(to_text(each), node.flow) for each in exact)]
    return IdentityRecord(node.identity, node.name, node.flow.identity, list(map(_digest, fingerprints)))


def _code_fingerprints(tool: Tool) -> list[str]:
    """Only identical code matches, because mistaking one tool for another would share their stored results."""
    function = inspect.unwrap(tool.function)
    if not inspect.isfunction(function) or function.__closure__:
        return []
    defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    return [_digest([_compiled(function.__code__, function.__doc__), list(map(_constant, defaults))])]


def _compiled(code: CodeType, docstring: str | None) -> list[object]:
    """What a function does, without its name, its docstring and its place in the file."""
    constants = [_constant(each) for each in code.co_consts if each != docstring]
    return [code.co_code, code.co_names, code.co_varnames, constants]


def _constant(value: object) -> object:
    if isinstance(value, CodeType):
        return _compiled(value, None)
    # The order of a set's items differs between processes.
    return sorted(map(repr, value)) if isinstance(value, set | frozenset) else repr(value)


def _without_names(settings: str, flow: Flow) -> str:
    """Remove node names from templates, because those nodes may have been renamed in the same deploy."""
    return _MENTION.sub(lambda found: "" if found[0] in flow.nodes else found[0], settings)


def _likeness(one: IdentityRecord, other: IdentityRecord) -> float:
    first, second = set(one.fingerprints), set(other.fingerprints)
    return len(first & second) / max(len(first), len(second), 1)


def _digest(value: object) -> str:
    return hashlib.blake2b(pack(value), digest_size=8).hexdigest()
