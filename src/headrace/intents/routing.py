"""Takes the edge whose examples a message clearly matches, and otherwise asks the model."""

from typing import Any
from weakref import WeakKeyDictionary

from headrace.engine.backend import Backend
from headrace.engine.incoming import has_message, messages_in
from headrace.engine.routing import take
from headrace.engine.step import Go, Step
from headrace.flow.graph import Graph
from headrace.flow.node import Routes
from headrace.intents.consequences import action_after
from headrace.intents.matching import Match, Matchers, no_match
from headrace.llm.routing import ask_for_route

_ACTIONS: WeakKeyDictionary[Graph, dict[Any, str | None]] = WeakKeyDictionary()


async def route_by_examples(step: Step, routes: Routes) -> Go:
    # Visits share the record, so that a loop can tell that this message has been matched before.
    prefix = f"{step.branch_key}{step.node.id}:{step.port}:"
    if not step.recorded("match", prefix=prefix):
        async with step.cancellable("match"):
            step.record("match", [step.visit, await _match(step, routes)], prefix=prefix)
    record = step.recorded("match", prefix=prefix)
    assert record
    visit, match = record.data
    if visit != step.visit:
        match = no_match("The flow has come back here with the same message.")
    if match["edge"] is None:
        step.note = {"chosenBy": "model", "note": f"{match['reason']} The model decides."}
        return await ask_for_route(step, routes, match["nearest"])
    step.note = {"chosenBy": "examples", "note": match["reason"]}
    return take(step, routes.prompted[match["edge"]][1])


async def warm_up(engine: Backend) -> None:
    for node in engine.graph.nodes.values():
        for port, routes in node.routes.items():
            if routes.has_examples:
                await engine.service(Matchers).get(node.id, port, routes).train()


async def _match(step: Step, routes: Routes) -> Match:
    if not (message := _message(step)):
        return no_match("There is no message to compare with the examples.")
    match = await step.engine.service(Matchers).get(step.node.id, step.port or "", routes).match(message)
    if match["edge"] is not None and (action := _action_after(step, routes, match["edge"])):
        match["reason"] += f' But that edge can lead to "{action}", and likeness alone starts no action.'
        match["edge"] = None
    return match


def _message(step: Step) -> str:
    """The user's message. In a branch, or in a run that began without one, the message in the step's input."""
    body = step.origin.trigger.body(step.origin.input)
    messages = messages_in(body if has_message(body) and not step.is_in_branch else step.input)
    return messages[0]["content"].strip() if messages else ""


def _action_after(step: Step, routes: Routes, number: int) -> str | None:
    has_global_tools = bool(step.engine.toolbox.global_tools)
    known = _ACTIONS.setdefault(step.graph, {})
    key = step.node.id, step.port, number, step.is_in_branch, has_global_tools
    if key not in known:
        edge = routes.prompted[number][1]
        action = action_after(
            step.node, edge, is_in_branch=step.is_in_branch, has_global_tools=has_global_tools
        )
        known[key] = action.name if action else None
    return known[key]
