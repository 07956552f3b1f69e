"""How a step reaches the project's knowledge."""

from typing import TYPE_CHECKING

from headrace.engine.backend import Backend
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.knowledge.content import Owner
from headrace.script.templates import Template

if TYPE_CHECKING:
    from headrace.knowledge.service import Knowledge


def knowledge(engine: Backend) -> "Knowledge":
    from headrace.knowledge.service import Knowledge

    return engine.service(Knowledge)


def owner_of(step: Step) -> Owner:
    """The run's customer. It comes from the trigger, so no model can change it."""
    if verified := step.origin.verified_customer:
        return Owner(verified, 1)
    return Owner(step.customer.get("id", ""), 0)


def warn_if_a_model_chooses(node: AnyNode, setting: str, template: Template | None) -> None:
    """In a tool, `input` is the model's arguments. An author may take it for the caller's."""
    is_tool = any(node in host.attached.get("tool", ()) for host in node.attached_to)
    paths = (keys for each in (template.expressions if template else ()) for keys in each.paths)
    if is_tool and any(keys[0] == "input" for keys in paths):
        remedy = "To keep it from other people's documents, read `customer` or an earlier node instead."
        node.warn(f'the model chooses "{setting}", because `input` holds its arguments. {remedy}', setting)
