from functools import partial
from typing import Any

from headrace.config.document import Location
from headrace.engine.step import Overlay, Step
from headrace.flow.checks import Check
from headrace.flow.graph import Flow
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.scope import Names
from headrace.script.templates import Fields


class SetSettings(NodeSettings):
    values: Fields | None = None
    """Fields to merge into the input. An input that is not an object is replaced."""
    memory: Fields | None = None
    """Fields to merge into session memory."""


class Set(Node[SetSettings]):
    """Adds fields to its input, or stores values in session memory."""

    type_name = "set"
    needs_singleton = False

    def __init__(self, settings: SetSettings, flow: Flow, location: Location) -> None:
        super().__init__(settings, flow, location)
        self._values, self._memory = settings.values, settings.memory

    @property
    def added_fields(self) -> Fields | None:
        return self._values

    def check(self, check: Check) -> None:
        if self._memory and isinstance(names := self._memory.source, dict):
            check.attempt(self, "memory", lambda: check.memory_schema.check(dict.fromkeys(names)))

    def run(self, step: Step) -> Any:
        output = Overlay(self._values.fields(step)) if self._values else step.input
        if self._memory:
            step.session.remember(self._memory.fields(step), partial(_from_latest, self._memory, step))
        return output


def _from_latest(fields: Fields, step: Step, name: str, latest: Any) -> Any:
    """A field's value if it had held `latest`. So a counter misses nothing that was counted during a wait."""
    memory = step.session.memory | {name: latest}
    state = step.lookup("state") | {"memory": memory}
    return fields.fields(Names({"memory": memory, "state": state}, step)).get(name)
