"""The built-in names that a step's templates and scripts see."""

from collections import ChainMap
from typing import TYPE_CHECKING, Any

from headrace.engine import facts, ids
from headrace.engine.clock import iso

if TYPE_CHECKING:
    from headrace.engine.run import Run
    from headrace.engine.step import Step


def built_in(step: "Step", name: str) -> Any:
    session = step.session
    match name:
        case "memory":
            return session.memory
        case "messages":
            return session.messages
        case "state":
            return {"memory": session.memory, "messages": session.messages, "sessionId": session.id}
        case "system":
            now = iso(step.engine.clock.now())
            return {"currentTime": now, "sessionId": session.id, "runId": ids.show(step.run.id)}
        case "nodes":
            return dict(ChainMap(*(frame.outputs for frame in step.frame.lineage())))
    return _last_node_result(step)


def customer(run: "Run") -> dict[str, Any]:
    known = {"id": run.customer} if run.customer else {}
    defaults = {"name": None, "channel": None, "memory": facts.seen_by(run)}
    return known | defaults | run.trigger.about_customer(run.input)


def follows_a_webhook(step: "Step") -> bool:
    """Whether the step's input is a request, as in a called flow that begins at a webhook."""
    source = step.run.graph.nodes[step.run.entries[step.source][1]]
    return source.emits_request and isinstance(step.input, dict)


def _last_node_result(step: "Step") -> Any:
    """The previous node's output. It differs from the input after a wait, when that is the user's message."""
    before = step.source_entry
    if step.port:
        return step.frame.output(step.node.name)
    return step.frame.output(step.graph.nodes[before.node].name) if before.kind == "route" else step.input
