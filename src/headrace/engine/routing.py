"""Where an output goes: along every edge, along one that is chosen, to a merge, or to wait for the user."""

from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine.frame import Frame
from headrace.engine.step import Go, Step
from headrace.flow.node import Edge, Routes
from headrace.flow.schema import END
from headrace.script.scope import Names

_NO_ROUTES = Routes()


def follow(step: Step, port: str, position: int) -> None:
    node, frame = step.node, step.frame
    if node.waits_for_user and port == "main":
        _wait_for_user(step)
    elif routes := node.routes.get(port):
        if routes.chooses:
            frame.add(node, position, port)
        else:
            for target in routes.forward:
                frame.add(target, position)


def choose(step: Step) -> Go | Coroutine[Any, Any, Go]:
    """Choose an edge: conditions in file order, then one model call, then `else`, then staying on the node."""
    routes, step.run.has_routed = step.node.routes.get(step.port or "", _NO_ROUTES), True
    for condition, edge in routes.logical:
        if condition.is_true(step):
            return take(step, edge)
    if routes.prompted:
        return step.engine.environment.ask_for_route(step, routes)
    return fall_back(step, routes)


def takes_error(step: Step, output: dict[str, Any]) -> bool:
    """Whether an edge from the `error` port takes this failure.

    If none does, the failure must fail the run.
    """
    routes = step.node.routes.get("error")
    if routes is None or not routes.chooses or routes.prompted or routes.otherwise:
        return routes is not None
    scope = Names(dict.fromkeys(("input", "lastNodeResult", step.node.name), output), step)
    with suppress(HeadraceError):  # The choice among the edges reports a condition that fails.
        return any(condition.is_true(scope) for condition, _ in routes.logical)
    return True


def take(step: Step, edge: Edge, carried: Any = None) -> Go:
    step.note = (step.note or {}) | {"to": edge.target.name if edge.target else END}
    return Go((edge.target,) if edge.target else (), carried)


def fall_back(step: Step, routes: Routes, carried: Any = None) -> Go:
    if routes.otherwise:
        return take(step, routes.otherwise)
    if routes.edges and not routes.chooses:  # The user has answered a node whose edges all fire.
        return Go(routes.forward)
    if step.node.settings.can_stay_on_node and step.port == "main":
        step.note = (step.note or {}) | {"to": step.node.name}
        return Go((step.node,), carried)
    step.note = (step.note or {}) | {"end": "No condition held, so this branch ends."}
    return Go()


def release_gathered(frame: Frame) -> bool:
    """Schedule a merge that no other work can still reach. Returns whether there was one."""
    run = frame.run
    busy = {step.node for step in frame.running}
    upstream = {node: run.graph.upstream(node) for node in frame.gathering}
    free = [node for node in frame.gathering if busy.isdisjoint(upstream[node])]
    if not free:
        return False
    # Merges in one loop can all reach each other. Then the one that has waited longest runs.
    node = next((each for each in free if upstream[each].isdisjoint(upstream.keys() - {each})), None)
    if node is None and busy:
        return False
    node = node or free[0]
    sources: dict[str, int] = {}
    for source in frame.gathering.pop(node):
        if sources.setdefault(run.graph.nodes[run.entries[source][1]].name, source) != source:
            frame.add(node, source)  # A second value from one node waits for the merge's next visit.
    gathered = {name: run.values[source] for name, source in sources.items()}
    visit = frame.visits[node.id] = frame.visits.get(node.id, 0) + 1
    frame.ready.append(Step(run, frame, node, max(sources.values()), gathered, visit))
    return True


def _wait_for_user(step: Step) -> None:
    run = step.run
    if step.frame.parent:
        raise HeadraceError(
            "bad_wait", "A node cannot wait for the user inside a batch or a flow that is a tool."
        )
    if run.waits_on not in (None, step.node):
        other = run.waits_on and run.waits_on.name
        raise HeadraceError("bad_wait", f'Only one branch can wait for the user, and "{other}" already does.')
    run.waits_on = step.node
