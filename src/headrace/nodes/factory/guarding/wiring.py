"""Works out from the graph which actions a guard protects, and whether a model can bypass it."""

from collections.abc import Iterator
from enum import Enum

from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Node, compiled_fields
from headrace.nodes.factory.guarding.limits import GuardSettings
from headrace.script.scope import Keys
from headrace.script.templates import Prompt

AnyGuard = Node[GuardSettings]


class Remaining(Enum):
    """How much of a guard's output remains in the input of a later node."""

    ALL = 1
    CHANGED = 2
    NOTHING = 3


def paths_read(node: AnyNode) -> list[Keys]:
    """The paths that a node's templates read. Prompts are left out, because a model may not do what they say."""
    fields = (each for each in compiled_fields(node.settings) if not isinstance(each[1], Prompt))
    paths = (keys for _, field in fields for expression in field.expressions for keys in expression.paths)
    return [keys[1:] if keys[0] == "nodes" and keys[1:] else keys for keys in paths]


def is_constant(node: AnyNode) -> bool:
    return not node.forwards_input and not any(
        field.expressions for _, field in compiled_fields(node.settings)
    )


def downstream(guard: AnyGuard) -> Iterator[tuple[AnyNode, Remaining]]:
    """The nodes after a guard, up to the first one on each route that sends the guard's value."""
    frontier = [(node, Remaining.ALL) for node in passed_to(guard)]
    seen = set(frontier)
    while frontier:
        node, remaining = frontier.pop(0)
        if node is guard or node.supplies_prompt:
            continue
        yield node, remaining
        if sends_value(node, remaining, guard):
            continue
        if node.acts or node.calls_model:
            remaining = remaining if node.into else Remaining.NOTHING
        elif remaining is Remaining.ALL and not (
            node.passes_input_on or isinstance(node.settings, GuardSettings)
        ):
            remaining = Remaining.CHANGED
        frontier += [(target, remaining) for target in node.targets if (target, remaining) not in seen]
        seen.update(frontier)


def sends_value(node: AnyNode, remaining: Remaining, guard: AnyGuard) -> bool:
    if not node.acts:
        return False
    if remaining is not Remaining.NOTHING and node.forwards_input:
        return True
    path = guard.settings.path or (() if guard.settings.value else ("input", "payload"))
    checked = [("value",), *([path[1:]] if path[:1] == ("input",) else [])]
    # A guard does not clamp the output of an earlier node.
    is_unclamped = guard.settings.on_violation == "clamp" and path[:1] != ("input",)
    reads_unclamped = is_unclamped and any(_leads_to(keys, path) for keys in paths_read(node))
    for keys in paths_read(node):
        is_input = keys[0] in ("input", "lastNodeResult")
        if is_input and remaining is Remaining.CHANGED and not reads_unclamped:
            return True
        if keys[0] == guard.name or (is_input and remaining is not Remaining.NOTHING):
            if any(_leads_to(keys[1:], each) for each in checked):
                return True
        elif not is_input and guard.settings.on_violation == "reject" and _leads_to(keys, path):
            # The node reads the same value as the guard, which passes it unchanged or rejects it.
            return True
    return False


def protected_by(guard: AnyGuard) -> list[AnyNode]:
    """The actions that send the guard's value. If none does, the first actions after the guard."""
    senders = [node for node, remaining in downstream(guard) if sends_value(node, remaining, guard)]
    first = [
        node for node, remaining in downstream(guard) if node.acts and remaining is not Remaining.NOTHING
    ]
    return list(dict.fromkeys(senders or first))


def model_before(node: AnyNode, guards: list[AnyGuard]) -> AnyNode | None:
    """A node that calls a model, and from which a run can reach `node` without passing one of the guards."""

    def before(each: AnyNode) -> list[AnyNode]:
        sources = [source for source in each.sources if source not in guards or each in diverted_to(source)]
        return sources if each is node and guards else [*sources, *each.attached_to]

    return min(
        (each for each in reach([node], before) if each.calls_model), key=lambda each: each.id, default=None
    )


def passed_to(node: AnyNode) -> list[AnyNode]:
    """The nodes that a guard or an approval leads to when it allows a value."""
    return [edge.target for edge in node.routes["main"].edges if edge.target] if "main" in node.routes else []


def diverted_to(node: AnyNode) -> list[AnyNode]:
    """The nodes that a guard or an approval leads to by its other ports."""
    edges = (edge for port, routes in node.routes.items() if port != "main" for edge in routes.edges)
    return [edge.target for edge in edges if edge.target]


def _leads_to(keys: Keys, path: Keys) -> bool:
    return path[: len(keys)] == keys
