"""Works out from the graph which nodes' text may be streamed to a caller before the reply is ready.

Streamed text cannot be taken back. So a node is visible only if the reply will contain its text on every path
that the run can take. If the graph cannot show that, the node is not visible, and the caller waits for the reply.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Protocol, runtime_checkable

from headrace.config.policies import EffectPolicy
from headrace.engine.trigger import Trigger
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Routes
from headrace.script.expressions import Expression
from headrace.script.scope import Keys
from headrace.script.templates import Template

Paths = frozenset[Keys]
"""The paths at which a template can read a node's text, such as `agent.response`."""
_EXCLUSIVE_PORTS = ("error", "rejected", "expired")
"""A step that leaves by one of these leaves by no other."""


@runtime_checkable
class Responder(Protocol):
    """A node that gives the caller an explicit reply, which replaces all of the run's messages."""

    def body_expressions(self) -> list[Expression]:
        """The expressions whose values the caller is certain to get."""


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
        """The names of the visible nodes that wait for the user.

        Such a node can stream text while it chooses an edge, before any step has started.
        """
        waiting = [node for node in self._incoming if node.waits_for_user]
        return {node.name for node in waiting} - {node.name for node in waiting if not self.shows(node)}

    def _is_sure_to_be_shown(self, speaker: AnyNode) -> bool:
        if speaker not in self._incoming:  # The speaker is in a flow that a node calls.
            return speaker.is_in_messages and not self._responders
        before, beside = self._before_and_beside(speaker)
        if not self._responders.isdisjoint(before | beside):
            return False
        after: set[AnyNode] = set()
        is_surely_quoted = False
        for node, paths, is_certain in _trace_text(speaker):
            if not isinstance(node, Responder):
                after.add(node)
            elif _quotes(node.body_expressions(), paths):
                is_surely_quoted |= is_certain
            else:
                return False
        if is_surely_quoted:
            return True
        if speaker.is_in_messages and self._responders.isdisjoint(reach([speaker], _next_in_turn)):
            return True  # The text is addressed to the user, and no responder replaces it.
        # A provisional answer is replaced by any later message.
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
        """The nodes that can run before the speaker in the same turn, and the nodes on branches parallel to it."""
        before = reach(
            [speaker], lambda node: (each for each, port in self._incoming[node] if not _waits(each, port))
        )
        on_the_way = before | {speaker}
        # A merge before the speaker runs once, after all its branches, so those branches end there.
        merges = {node for node in before if node.gathers}
        forks = {fork for node in on_the_way for fork in self._incoming[node]}
        siblings = {each for node, port in forks for each in _fired_together(node, port, on_the_way)} - merges
        return before, siblings | reach(siblings, lambda node: set(_next_in_turn(node)) - merges)


def _fired_together(node: AnyNode, port: str, on_the_way: set[AnyNode]) -> list[AnyNode]:
    """The other nodes that `node` may start when it emits from `port` to one of the nodes in `on_the_way`."""
    other_ports = set() if port in _EXCLUSIVE_PORTS else set(_ports(node)) - {port, *_EXCLUSIVE_PORTS}
    targets = node.routes[port].forward
    taken = next((target for target in targets if target in on_the_way), None)
    is_reached_twice = sum(target in on_the_way for target in targets) > 1
    return [
        *_targets(node, other_ports),
        *(each for each in targets if is_reached_twice or each is not taken),
    ]


def _trace_text(speaker: AnyNode) -> Iterator[tuple[AnyNode, Paths, bool]]:
    """Yield each node after the speaker, up to a responder.

    With each come the paths at which it can read the speaker's text, and whether the run is certain to reach it.
    """
    text_path = (speaker.into, "response") if speaker.into else ("response",)
    start = (speaker, frozenset({("input", *text_path), (speaker.name, *text_path)}), True)
    frontier, seen = [start], {start}
    while frontier:
        node, paths, is_certain = frontier.pop()
        chooses = node.routes.get("main", Routes()).chooses
        for port in _ports(node):
            # Error edges are mostly skipped: the speaker's own failure discards its text, and a plain step fails
            # only by accident.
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
    """The paths at which the speaker's text can be read after `node` has run."""
    keeps_input = not (node.output_fields or _may_veto(node))
    in_output = {path[1:] for path in paths if path[0] == "input" and keeps_input}
    if values := node.added_fields:
        written = values.source if isinstance(values.source, dict) else {}
        in_output = {path for path in in_output if written and path[0] not in written}
        in_output |= {(key,) for key, value in written.items() if _quotes(Template(value).expressions, paths)}
    names = ("input", node.name)
    elsewhere = {path for path in paths if path[0] not in names}
    return frozenset(elsewhere | {(name, *path) for name in names for path in in_output})


def _quotes(expressions: Iterable[Expression], paths: Paths) -> bool:
    """Whether one of the expressions gives the text unchanged. What a script does to the text cannot be known."""
    for expression in expressions:
        if expression.leading_path:
            name, *rest = expression.leading_path
            keys = tuple(rest) if name == "nodes" else ("input" if name == "lastNodeResult" else name, *rest)
            if any(path[: len(keys)] == keys for path in paths):
                return True
    return False


def _may_veto(node: AnyNode) -> bool:
    """Whether the node may prevent the reply, because a call, a script or a person can reject the text."""
    return (
        isinstance(node.settings, EffectPolicy)
        or isinstance(node, Trigger)
        or len(node.ports) > 1
        or node.gathers
    )


def _speaks(node: AnyNode) -> bool:
    return node.is_in_messages or node.sends_messages


def _may_speak(node: AnyNode) -> bool:
    """Whether the node may send the user a message, itself or through a flow that it calls."""
    return _speaks(node) or "call" in node.routes


def _ports(node: AnyNode) -> list[str]:
    """The node's ports that have edges, except `call`, because a called flow cannot reply to the caller."""
    return [port for port in node.routes if port != "call"]


def _waits(node: AnyNode, port: str) -> bool:
    """Whether what follows this port belongs to the user's next turn."""
    return node.waits_for_user and port == "main"


def _targets(node: AnyNode, ports: Iterable[str]) -> list[AnyNode]:
    return [edge.target for port in ports for edge in node.routes[port].edges if edge.target]


def _next_in_turn(node: AnyNode) -> list[AnyNode]:
    return _targets(node, (port for port in _ports(node) if not _waits(node, port)))
