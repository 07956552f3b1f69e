from typing import Annotated, Any

from pydantic import Field

from headrace.config.settings import Duration
from headrace.engine import approvals
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.graph import reach
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import NodeSettings
from headrace.nodes.factory.guarding.wiring import diverted_to, passed_to
from headrace.script.templates import Text


class ApprovalSettings(NodeSettings):
    summary: Text | None = None
    """What the operator is asked to approve. They also see the input."""
    expires: Annotated[Duration, Field(gt=0)] | None = None
    """How long they have to decide."""


class Approval(Node[ApprovalSettings]):
    """Holds the run until an operator decides, then passes its input on, or to `rejected` or `expired`."""

    type_name = "approval"
    category = "Control"
    ports = ("main", "rejected", "expired")
    pauses = passes_input_on = True
    needs_singleton = False

    def check(self, check: Check) -> None:
        triggers = [node for node in check.graph.nodes.values() if node.is_trigger]
        ungated = reach(triggers, _targets_without_approval)
        for action in _first_actions(self):
            if action in ungated or any(host in ungated for host in action.attached_to):
                action.warn(f'a route reaches it without the approval "{self.name}".')

    async def run(self, step: Step) -> Any:
        summary = self.settings.summary.render(step) if self.settings.summary else self.name
        decision = await approvals.ask(step, "approval", summary, step.input, self.settings.expires)
        step.note = {"approval": {name: decision.get(name) for name in ("status", "by", "note")}}
        return Emit(("main" if decision["status"] == "approved" else decision["status"], step.input))


def _targets_without_approval(node: AnyNode) -> list[AnyNode]:
    return diverted_to(node) if isinstance(node, Approval) else node.targets


def _first_actions(approval: AnyNode) -> list[AnyNode]:
    """The actions that the approval protects: the first node with an effect on each path after it."""
    starts = passed_to(approval)
    downstream = reach(starts, lambda node: () if node.acts or isinstance(node, Approval) else node.targets)
    return [node for node in {*starts, *downstream} if node.acts]
