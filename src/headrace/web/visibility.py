"""Works out from the graph whose words a caller may see before the reply is ready.

Words that have been streamed cannot be taken back. So a node is visible only if the reply will hold its words
whichever way the run goes on. Where the graph cannot tell, it is not, and the caller waits for the reply.
"""

import re
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Protocol, runtime_checkable

from headrace.config.policies import EffectPolicy
from headrace.engine.trigger import Trigger
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Routes
from headrace.script.expressions import Expression
from headrace.script.scope import Keys
from headrace.script.templates import Fields, Template

Paths = frozenset[Keys]
"""The paths at which a template finds a node's words, such as `agent.response`."""
_EXCLUSIVE_PORTS = ("error", "rejected", "expired")
"""A step that leaves by one of these leaves by no other."""
_PLAIN_PATH = re.compile(r"""[\w$-]+(\??\.[\w$]+|\[['"][^'"]*['"]\])*""")


@runtime_checkable
class Responder(Protocol):
    """A node that gives the caller its own reply, in place of all that the run has said."""

    def body_expressions(self) -> list[Expression]:
        """Those whose values the caller is sure to get."""


class Visibility:
    def __init__(self, trigger: AnyNode) -> None:
        self._trigger = trigger
        self._known: dict[AnyNode, bool] = {}

    def shows(self, node: AnyNode) -> bool:
        if node not in self._known:
            self._known[node] = _speaks(node) and self._is_sure_to_be_shown(node)
        return self._known[node]

    @cached_property
    def shown_after_a_wait(self) -> set[str]:
        """Names of nodes. One that has waited for the user can speak while it chooses an edge, before any step."""
        waiting = [node for node in self._incoming if node.waits_for_user]
        return {node.name for node in waiting} - {node.name for node in waiting if not self.shows(node)}

    def _is_sure_to_be_shown(self, speaker: AnyNode) -> bool:
        if speaker not in self._incoming:  # It is in a flow that a node calls.
            return speaker.is_in_messages and not self._responders
        before, beside = self._before_and_beside(speaker)
        if not self._responders.isdisjoint(before | beside):
            return False
        after: set[AnyNode] = set()
        is_surely_quoted = False
        for node, paths, is_certain in _follow_words(speaker):
            if not isinstance(node, Responder):
                after.add(node)
            elif _quotes(node.body_expressions(), paths):
                is_surely_quoted |= is_certain
            else:
                return False
        if is_surely_quoted:
            return True
        if speaker.is_in_messages and self._responders.isdisjoint(reach([speaker], _next_in_turn)):
            return True  # It is addressed to the user, and nothing replaces it.
        # A provisional answer gives way to whatever is said next.
        is_replaced = not speaker.is_in_messages and any(map(_may_speak, after | beside))
        return not is_replaced and not any(map(_may_veto, after))

    @cached_property
    def _incoming(self) -> dict[AnyNode, list[tuple[AnyNode, str]]]:
        """Each node that the trigger leads to, in this turn or a later one, with the ports that lead to it."""
        nodes = {self._trigger} | reach([self._trigger], lambda node: _targets(node, _ports(node)))
        incoming: dict[AnyNode, list[tuple[AnyNode, str]]] = {node: [] for node in nodes}
        for node in nodes:
            for port in _ports(node):
                for target in _targets(node, [port]):
                    incoming[target].append((node, port))
        return incoming

    @cached_property
    def _responders(self) -> set[AnyNode]:
        return {node for node in self._incoming if isinstance(node, Responder)}

    def _before_and_beside(self, speaker: AnyNode) -> tuple[set[AnyNode], set[AnyNode]]:
        """The nodes that can run ahead of it in the same turn, and those on branches that run alongside it."""
        before = reach(
            [speaker], lambda node: (each for each, port in self._incoming[node] if not _waits(each, port))
        )
        on_the_way = before | {speaker}
        # A merge on the way runs once, after all its branches, so they do not go on past it.
        merges = {node for node in before if node.gathers}
        forks = {fork for node in on_the_way for fork in self._incoming[node]}
        siblings = {each for node, port in forks for each in _fired_together(node, port, on_the_way)} - merges
        return before, siblings | reach(siblings, lambda node: set(_next_in_turn(node)) - merges)


def _fired_together(node: AnyNode, port: str, on_the_way: set[AnyNode]) -> list[AnyNode]:
    """What else `node` may start when it sends from `port` towards one of the nodes on the way."""
    other_ports = set() if port in _EXCLUSIVE_PORTS else set(_ports(node)) - {port, *_EXCLUSIVE_PORTS}
    targets = node.routes[port].forward
    taken = next((target for target in targets if target in on_the_way), None)
    is_reached_twice = sum(target in on_the_way for target in targets) > 1
    return [
        *_targets(node, other_ports),
        *(each for each in targets if is_reached_twice or each is not taken),
    ]


def _follow_words(speaker: AnyNode) -> Iterator[tuple[AnyNode, Paths, bool]]:
    """Each node after it up to a reply, where that finds its words, and whether the run is certain to get there."""
    words = (speaker.into, "response") if speaker.into else ("response",)
    start = (speaker, frozenset({("input", *words), (speaker.name, *words)}), True)
    frontier, seen = [start], {start}
    while frontier:
        node, paths, is_certain = frontier.pop()
        chooses = node.routes.get("main", Routes()).chooses
        for port in _ports(node):
            # The speaker's own failure voids its words, and a plain step fails only by accident.
            is_foreseen = port != "error" or chooses or (node is not speaker and _may_veto(node))
            for target in _targets(node, [port]) if is_foreseen and not _waits(node, port) else ():
                arrives = is_certain and port == "main" and not chooses
                found = paths if port != "error" else frozenset(p for p in paths if p[0] != "input")
                yield target, found, arrives
                state = (target, _passed_on(target, found), arrives and not _may_veto(target))
                if state not in seen and not isinstance(target, Responder):
                    seen.add(state)
                    frontier.append(state)


def _passed_on(node: AnyNode, paths: Paths) -> Paths:
    """Where the words are once `node` has run."""
    keeps_input = not (node.output_fields or _may_veto(node))
    in_output = {path[1:] for path in paths if path[0] == "input" and keeps_input}
    if isinstance(values := getattr(node.settings, "values", None), Fields):  # They are laid over its input.
        written = values.source if isinstance(values.source, dict) else {}
        in_output = {path for path in in_output if written and path[0] not in written}
        in_output |= {(key,) for key, value in written.items() if _quotes(Template(value).expressions, paths)}
    names = ("input", node.name)
    elsewhere = {path for path in paths if path[0] not in names}
    return frozenset(elsewhere | {(name, *path) for name in names for path in in_output})


def _quotes(expressions: Iterable[Expression], paths: Paths) -> bool:
    """Whether one of them gives the words unchanged. What a script does to them cannot be known."""
    for expression in expressions:
        if expression.paths and _PLAIN_PATH.fullmatch(expression.source.partition("??")[0].strip()):
            name, *rest = expression.paths[0]
            keys = tuple(rest) if name == "nodes" else ("input" if name == "lastNodeResult" else name, *rest)
            if any(path[: len(keys)] == keys for path in paths):
                return True
    return False


def _may_veto(node: AnyNode) -> bool:
    """Whether it may keep the reply from being given: a call, a script or a person can judge what was said."""
    return (
        isinstance(node.settings, EffectPolicy)
        or isinstance(node, Trigger)
        or len(node.ports) > 1
        or node.gathers
    )


def _speaks(node: AnyNode) -> bool:
    return node.is_in_messages or getattr(node.settings, "send_ai_message", False)


def _may_speak(node: AnyNode) -> bool:
    """It may do so itself, or through a flow that it calls."""
    return _speaks(node) or "call" in node.routes


def _ports(node: AnyNode) -> list[str]:
    """Those that have edges, without the call into another flow, where no reply can be given."""
    return [port for port in node.routes if port != "call"]


def _waits(node: AnyNode, port: str) -> bool:
    """Whether what follows this port belongs to the user's next turn."""
    return node.waits_for_user and port == "main"


def _targets(node: AnyNode, ports: Iterable[str]) -> list[AnyNode]:
    return [edge.target for port in ports for edge in node.routes[port].edges if edge.target]


def _next_in_turn(node: AnyNode) -> list[AnyNode]:
    return _targets(node, (port for port in _ports(node) if not _waits(node, port)))
