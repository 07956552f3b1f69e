from typing import Any

from headrace.engine.step import Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Fields


class SetSettings(NodeSettings):
    values: Fields | None = None
    """Laid over the input. An input that is not an object is replaced."""
    memory: Fields | None = None
    """Laid over session memory."""


class Set(Node[SetSettings]):
    """Adds fields to its input, or stores values in session memory."""

    type_name = "set"

    def check(self, check: Check) -> None:
        if self.settings.memory and isinstance(names := self.settings.memory.source, dict):
            check.attempt(self, "memory", lambda: check.memory_schema.check(dict.fromkeys(names)))

    def run(self, step: Step) -> Any:
        output = step.input
        if self.settings.values:
            values = self.settings.values.fields(step)
            output = output | values if isinstance(output, dict) else values
        if self.settings.memory:
            step.session.remember(self.settings.memory.fields(step))
        return output
