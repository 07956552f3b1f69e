from typing import Any

from pydantic import Field

from headrace.common.errors import HeadraceError
from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import AttachableSettings
from headrace.nodes.streams.shared.fields import Outputs, numbered_ports


class PlaceholderSettings(AttachableSettings):
    reason: str = "This part is still to be built."
    """Why there is no working node here."""
    original_type: str | None = None
    """What the node was in the system that it came from."""
    settings: dict[str, Any] = Field(default_factory=dict)
    """The original's settings, kept for whoever replaces it."""
    outputs: Outputs = 1
    """The first is the port `main`, and the others are `2`, `3` and so on."""


class Placeholder(Node[PlaceholderSettings]):
    """Marks a gap in a flow. The check warns of it, and a run that reaches it fails with its reason."""

    type_name = "placeholder"
    needs_singleton = False
    attaches_as = "tool"
    is_in_palette = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.ports = numbered_ports(self.settings.outputs)

    def check(self, check: Check) -> None:
        self.warn(f"a placeholder. {self.settings.reason}")

    def run(self, step: Step) -> Any:
        raise HeadraceError("placeholder", f"This is a placeholder. {self.settings.reason}")
