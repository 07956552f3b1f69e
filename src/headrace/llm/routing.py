"""Asks a model to choose among a node's `promptCondition` edges.

Where possible, the same call also gives the next node's arguments or this node's next reply.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelChoice, ToolSpec
from headrace.engine.routing import fall_back, take
from headrace.engine.step import Go, Step
from headrace.flow.checks import Check
from headrace.flow.node import AnyNode, Edge, Routes
from headrace.llm.agent_loop import AgentLoop, models
from headrace.llm.instructions import conversation_loop
from headrace.llm.model_node import ModelNode, check_model
from headrace.llm.providers.local_decisions import EXAMPLE_PREFIX, NO_ROUTE, ROUTE_PREFIX
from headrace.llm.signatures import tool_name

_NO_ARGUMENTS = {"type": "object", "properties": {}}
_NONE = ToolSpec(NO_ROUTE, "None of the other conditions holds.", _NO_ARGUMENTS)
_CHOOSE = (
    "Decide how this conversation goes on. Call the one tool whose condition holds now, or else call none."
)
_MOVE_ON_OR_REPLY = (
    "Each tool named go_to_ moves the conversation on. If the condition of one holds now, call it and write "
    "nothing. Otherwise, reply to the user as instructed above."
)


@runtime_checkable
class RepliesWhileRouting(Protocol):
    """A node that can use the model's reply to the routing question as its own next reply."""

    async def conversation(self, step: Step, also: str | None = None) -> AgentLoop: ...


@runtime_checkable
class TakesArguments(Protocol):
    """A node whose arguments the model can supply while it chooses the route to that node."""

    def open_arguments(self, step: Step) -> ToolSpec: ...


async def ask_for_route(step: Step, routes: Routes, nearest: Sequence[tuple[int, str]] = ()) -> Go:
    """`nearest` has the examples that are most like the message, each with its edge's place in `routes.prompted`."""
    node = step.node
    edges: dict[str, Edge] = {}
    specs = []
    for number, (prompt, edge) in enumerate(routes.prompted, 1):
        name = route_name(edge.settings.target)
        name = f"{name}_{number}" if name in edges else name
        edges[name] = edge
        specs.append(ToolSpec(name, prompt.render(step), _arguments_for(edge, step)))
    if nearest and runs_locally(step, _choice_of(node)):
        specs = _shortlist(specs, routes, nearest)
    stays = node.settings.can_stay_on_node and step.port == "main" and not routes.otherwise
    if stays and isinstance(node, RepliesWhileRouting):
        agent_loop = await node.conversation(step, _MOVE_ON_OR_REPLY)
        reply = await agent_loop.ask(specs)
    else:
        agent_loop = await conversation_loop(step, _choice_of(node), _CHOOSE, with_memory=True)
        reply = await agent_loop.ask([*specs, _NONE], must_call_tool=True)
    for call in reply["message"].get("toolCalls", ()):
        if call["name"] in edges:
            agent_loop.reset()
            return take(
                step, edges[call["name"]], {"arguments": call["arguments"]} if call["arguments"] else None
            )
    return fall_back(
        step, routes, {"reply": reply} if stays and isinstance(node, RepliesWhileRouting) else None
    )


def route_name(target: str) -> str:
    return tool_name(ROUTE_PREFIX + target)


def check_routes(check: Check) -> None:
    for node in check.graph.nodes.values():
        if not isinstance(node, ModelNode) and any(routes.prompted for routes in node.routes.values()):
            check_model(check, node, None)


def runs_locally(step: Step, choice: ModelChoice) -> bool:
    known = step.engine.service(models)
    try:
        return known.is_local(known.resolve(known.expand(choice.model))[0])
    except HeadraceError:  # The call reports it, and a scenario needs no model.
        return False


def _shortlist(specs: list[ToolSpec], routes: Routes, nearest: Sequence[tuple[int, str]]) -> list[ToolSpec]:
    """For a local model: the edges of the nearest examples with those examples, and the edges that have none.

    A hosted model needs no such help, and its prompt cache needs the same tools in every call.
    """
    shown: dict[int, str] = {}
    for number, example in nearest:
        shown[number] = (
            shown.get(number, specs[number].description) + EXAMPLE_PREFIX + " ".join(example.split())
        )
    others = [
        spec for spec, (_, edge) in zip(specs, routes.prompted, strict=True) if not edge.settings.examples
    ]
    return others + [replace(specs[number], description=shown[number]) for number in reversed(shown)]


def _choice_of(node: AnyNode) -> ModelChoice:
    if not isinstance(node, ModelNode):
        return ModelChoice()
    return replace(node.choice, temperature=None, response_format="text")


def _arguments_for(edge: Edge, step: Step) -> dict[str, Any]:
    return (
        edge.target.open_arguments(step).parameters
        if isinstance(edge.target, TakesArguments)
        else _NO_ARGUMENTS
    )
