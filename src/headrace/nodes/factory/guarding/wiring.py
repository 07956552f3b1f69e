"""Which actions a guard protects, read from the graph, and whether a model has a way round it."""

from collections.abc import Iterator
from enum import Enum

from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Node, compiled_fields
from headrace.nodes.factory.guarding.limits import GuardSettings
from headrace.script.scope import Keys
from headrace.script.templates import Prompt

AnyGuard = Node[GuardSettings]


class Sees(Enum):
    """What is left of a guard's output in the input of a later node."""

    ALL = 1
    CHANGED = 2
    NOTHING = 3


def mentions(node: AnyNode) -> list[Keys]:
    """What its templates read. A prompt is left out, because a model need not do what it says."""
    fields = (each for each in compiled_fields(node.settings) if not isinstance(each[1], Prompt))
    paths = (keys for _, field in fields for expression in field.expressions for keys in expression.paths)
    return [keys[1:] if keys[0] == "nodes" and keys[1:] else keys for keys in paths]


def is_constant(node: AnyNode) -> bool:
    return not node.forwards_input and not any(
        field.expressions for _, field in compiled_fields(node.settings)
    )


def onward(guard: AnyGuard) -> Iterator[tuple[AnyNode, Sees]]:
    """The nodes after a guard, as far as the first on each way that sends its value."""
    frontier = [(node, Sees.ALL) for node in passed_to(guard)]
    seen = set(frontier)
    while frontier:
        node, sees = frontier.pop(0)
        if node is guard or node.supplies_prompt:
            continue
        yield node, sees
        if sends_value(node, sees, guard):
            continue
        if node.acts or node.calls_model:
            sees = sees if node.into else Sees.NOTHING
        elif sees is Sees.ALL and not (node.passes_input_on or isinstance(node.settings, GuardSettings)):
            sees = Sees.CHANGED
        frontier += [(target, sees) for target in node.targets if (target, sees) not in seen]
        seen.update(frontier)


def sends_value(node: AnyNode, sees: Sees, guard: AnyGuard) -> bool:
    if not node.acts:
        return False
    if sees is not Sees.NOTHING and node.forwards_input:
        return True
    path = guard.settings.path or (() if guard.settings.value else ("input", "payload"))
    checked = [("value",), *([path[1:]] if path[:1] == ("input",) else [])]
    # What an earlier node emitted is never clamped.
    is_unclamped = guard.settings.on_violation == "clamp" and path[:1] != ("input",)
    reads_unclamped = is_unclamped and any(_leads_to(keys, path) for keys in mentions(node))
    for keys in mentions(node):
        is_input = keys[0] in ("input", "lastNodeResult")
        if is_input and sees is Sees.CHANGED and not reads_unclamped:
            return True
        if keys[0] == guard.name or (is_input and sees is not Sees.NOTHING):
            if any(_leads_to(keys[1:], each) for each in checked):
                return True
        elif not is_input and guard.settings.on_violation == "reject" and _leads_to(keys, path):
            return True  # It reads what the guard has read, which passes unchanged or not at all.
    return False


def protected_by(guard: AnyGuard) -> list[AnyNode]:
    """The actions that send its value. If none does, it is a gate for those that come first."""
    senders = [node for node, sees in onward(guard) if sends_value(node, sees, guard)]
    first = [node for node, sees in onward(guard) if node.acts and sees is not Sees.NOTHING]
    return list(dict.fromkeys(senders or first))


def model_before(node: AnyNode, guards: list[AnyGuard]) -> AnyNode | None:
    """A model from which a run can get to the node without passing one of the guards."""

    def before(each: AnyNode) -> list[AnyNode]:
        sources = [source for source in each.sources if source not in guards or each in diverted_to(source)]
        return sources if each is node and guards else [*sources, *each.attached_to]

    return min(
        (each for each in reach([node], before) if each.calls_model), key=lambda each: each.id, default=None
    )


def passed_to(node: AnyNode) -> list[AnyNode]:
    """Where a guard or an approval leads when it says yes."""
    return [edge.target for edge in node.routes["main"].edges if edge.target] if "main" in node.routes else []


def diverted_to(node: AnyNode) -> list[AnyNode]:
    """Where it leads when it does not."""
    edges = (edge for port, routes in node.routes.items() if port != "main" for edge in routes.edges)
    return [edge.target for edge in edges if edge.target]


def _leads_to(keys: Keys, path: Keys) -> bool:
    return path[: len(keys)] == keys
