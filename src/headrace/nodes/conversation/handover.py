from typing import Annotated, Any

from pydantic import Field

from headrace.common.messages import ToolSpec
from headrace.common.values import to_text
from headrace.config.channels import Notify
from headrace.config.settings import Duration
from headrace.engine import handovers, staff
from headrace.engine.step import Emit, Step
from headrace.engine.trigger import Trigger
from headrace.flow.checks import Check
from headrace.flow.graph import reach
from headrace.flow.node import Node
from headrace.flow.schema import AttachableSettings
from headrace.llm.signatures import arguments_of_node
from headrace.script.templates import Text

_DESCRIPTION = "Pass the conversation to a member of staff. It returns what was said once they hand it back."
_SUMMARY = {"type": "string", "description": "What the customer needs, in a sentence for staff."}


class HandoverSettings(AttachableSettings):
    summary: Text | None = None
    """What staff see first. Defaults to the model's summary, or else the customer's latest message."""
    notify: Notify | None = None
    """Tell staff on a channel, with a link."""
    expires: Annotated[Duration, Field(gt=0)] | None = None
    """Go on by `expired` once staff have written nothing for this long."""


class Handover(Node[HandoverSettings]):
    """Passes the chat to staff, who write from the inbox. The run goes on when they hand it back."""

    type_name = "handover"
    category = "Conversation"
    attaches_as = "tool"
    ports = ("main", "expired")
    pauses = converses = True
    needs_singleton = False
    output_fields = ("messages", "note", "by")

    def check(self, check: Check) -> None:
        check.notify(self, "notify", self.settings.notify)
        before = reach([self], lambda node: [*node.sources, *node.attached_to])
        triggers = [node for node in before if isinstance(node, Trigger)]
        if triggers and not any(trigger.is_chat for trigger in triggers):
            self.error("staff can take over only a conversation that begins at a chatTrigger.")

    def default_spec(self) -> ToolSpec:
        own = {"type": "object", "properties": {"summary": _SUMMARY}}
        return ToolSpec(self.name, _DESCRIPTION, arguments_of_node(self) if self.settings.summary else own)

    async def run(self, step: Step) -> Any:
        settings = self.settings
        summary = settings.summary.render(step) if settings.summary else _default_summary(step)
        handover = await handovers.hand_over(
            step, summary, settings.expires, staff.recipient(step, settings.notify)
        )
        output = {name: handover.get(name) for name in self.output_fields}
        return Emit(("main" if handover["status"] == "returned" else "expired", output))


def _default_summary(step: Step) -> str:
    given = step.is_in_branch and isinstance(step.input, dict) and step.input.get("summary")
    said = isinstance(step.origin.input, dict) and step.origin.input.get("message")
    return f"{to_text(given or said or step.node.name):.500}"
