"""Finds an action that taking an edge can lead to.

"I do not want a refund" is close to "I want a refund", so likeness must not choose such an edge. A later question
or model call does not make it safe: "Which order?" may be all that is asked before the refund.
"""

from collections.abc import Iterable, Iterator

from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Edge
from headrace.llm.agent_node import AgentNode
from headrace.script.expressions import Expression
from headrace.script.javascript import Script

_INPUT = ("input", "lastNodeResult")


def action_after(
    source: AnyNode, edge: Edge, *, is_in_branch: bool, has_global_tools: bool
) -> AnyNode | None:
    """A node that may act because this edge was taken.

    The search stops where the flow comes back to the same choice, unless something remembers the way that it took.
    """
    way = {edge.target} if edge.target else set()
    way |= reach(way, lambda node: _on_return(source, edge) if node is source else _next_to(node))
    around = _conversation_of(source)
    # A branch hands its result to the node that called it, which may do anything with it.
    if is_in_branch or _is_remembered(way, (around - way) | {source}) or _steers_on_return(source, way):
        way = around
    actions = (node for node in way if _may_act(node, has_global_tools))
    return min(actions, key=lambda node: node.id, default=None)


def _next_to(node: AnyNode) -> list[AnyNode]:
    return [*node.targets, *node.attached.get("tool", ())]


def _on_return(source: AnyNode, edge: Edge) -> list[AnyNode]:
    """What the node can lead to when it runs again, apart from the choice that it makes anew."""
    other_outputs = (routes for routes in source.routes.values() if edge not in routes.edges)
    targets = (each.target for routes in other_outputs for each in routes.edges if each.target)
    return [*targets, *source.attached.get("tool", ())]


def _steers_on_return(source: AnyNode, way: set[AnyNode]) -> bool:
    """Whether the way hands the node an input that one of its conditions reads. A user's new message is not that."""
    senders = [node for node in way if source in node.targets]
    if not senders or source.waits_for_user:
        return False
    has_new_message = all(node.waits_for_user for node in senders)
    for expression in _conditions_of([source]):
        paths = expression.paths or [(name,) for name in _INPUT if expression.may_read((name,))]
        if any(keys[0] in _INPUT and not (has_new_message and keys[1:2] == ("message",)) for keys in paths):
            return True
    return False


def _may_act(node: AnyNode, has_global_tools: bool) -> bool:
    # A hand-over and an approval have no effect of their own, but they call staff.
    calls_staff = hasattr(node.settings, "notify")
    return (
        node.acts
        or calls_staff
        or (isinstance(node, AgentNode) and (has_global_tools or bool(node.settings.tools)))
    )


def _conversation_of(source: AnyNode) -> set[AnyNode]:
    """Every node that a run can reach in a session which can reach this node."""
    before = reach([source], lambda node: (*node.sources, *node.attached_to))
    nodes = {node for flow in {each.flow for each in (source, *before)} for node in flow.nodes.values()}
    return nodes | reach(nodes, _next_to)


def _is_remembered(way: set[AnyNode], others: Iterable[AnyNode]) -> bool:
    """Whether a node on the way stores something, or a condition elsewhere reads what was said or emitted there."""
    if any(getattr(node.settings, "memory", None) or node.needs_singleton for node in way):
        return True
    names = {"messages", *(node.name for node in way)}
    return any(_reads(expression, names) for expression in _conditions_of(others))


def _conditions_of(nodes: Iterable[AnyNode]) -> Iterator[Expression | Script]:
    for node in nodes:
        for routes in node.routes.values():
            for condition, _ in routes.logical:
                yield from condition.expressions


def _reads(expression: Expression | Script, names: set[str]) -> bool:
    # `may_read` alone also counts the words inside a string, such as a button's label.
    roots = {keys[0] for keys in expression.paths} or {*names, "nodes", "state"}
    paths: list[tuple[str, ...]] = [(name,) for name in names & roots]
    paths += [(root, name) for root in roots & {"nodes", "state"} for name in names]
    return any(map(expression.may_read, paths))
