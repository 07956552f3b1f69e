"""How a step reaches the project's knowledge."""

from typing import TYPE_CHECKING

from headrace.engine.backend import Backend
from headrace.engine.step import Step
from headrace.knowledge.content import Owner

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
