from functools import cached_property
from typing import Annotated, Any

from pydantic import Field

from headrace.config.channels import Notify
from headrace.config.settings import Duration
from headrace.engine import approvals, staff
from headrace.engine.repeats import Signature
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
    notify: Notify | None = None
    """Tell staff on a channel, with a link."""


class Approval(Node[ApprovalSettings]):
    """Holds the run until an operator decides, then passes its input on, or to `rejected` or `expired`."""

    type_name = "approval"
    category = "Control"
    ports = ("main", "rejected", "expired")
    pauses = passes_input_on = True
    needs_singleton = False

    def check(self, check: Check) -> None:
        check.notify(self, "notify", self.settings.notify)
        triggers = [node for node in check.graph.nodes.values() if node.is_trigger]
        ungated = reach(triggers, _targets_without_approval)
        for action in _first_actions(self):
            if action in ungated or any(host in ungated for host in action.attached_to):
                action.warn(f'a route reaches it without the approval "{self.name}".')

    async def run(self, step: Step) -> Any:
        settings = self.settings
        summary = settings.summary.render(step) if settings.summary else self.name
        question = approvals.Question(
            settings.display_name or self.name,
            summary,
            step.input,
            settings.expires,
            staff.recipient(step, settings.notify),
            self._signature(step, summary),
            precedes_action=not step.is_in_branch,
        )
        decision = await approvals.ask(step, "approval", question)
        if decision["status"] != "approved":
            step.withdraw_answer()  # Staff may have been asked about that very answer.
        step.note = {"approval": {name: decision.get(name) for name in ("status", "by", "note")}}
        return Emit(("main" if decision["status"] == "approved" else decision["status"], step.input))

    def _signature(self, step: Step, summary: str) -> Signature | None:
        """What makes a later turn's request the same as this one. The action's own arguments are not known yet."""
        if not self._protects_an_action:
            return None
        if step.is_in_branch:
            return Signature.of(step, self.identity, step.input)
        # Where every message comes here, each is a request of its own. Where a route was chosen, the user may insist.
        return Signature.of(
            step, self.identity, None, (self.identity, "" if step.origin.has_routed else summary)
        )

    @cached_property
    def _protects_an_action(self) -> bool:
        starts = passed_to(self)
        return any(node.acts for node in (*starts, *reach(starts, lambda node: node.targets)))


def _targets_without_approval(node: AnyNode) -> list[AnyNode]:
    return diverted_to(node) if isinstance(node, Approval) else node.targets


def _first_actions(approval: AnyNode) -> list[AnyNode]:
    """The actions that the approval protects: the first node with an effect on each path after it."""
    starts = passed_to(approval)
    downstream = reach(starts, lambda node: () if node.acts or isinstance(node, Approval) else node.targets)
    return [node for node in {*starts, *downstream} if node.acts]
