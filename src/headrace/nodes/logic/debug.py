import logging
from typing import Any

from headrace.common.values import to_json
from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.script.templates import Template

log = logging.getLogger("headrace.debug")


class DebugSettings(NodeSettings):
    value: Template | None = None
    """What to show. Defaults to the input."""
    enabled: bool = True
    """Turn this off to silence it and leave it in place."""


class Debug(Node[DebugSettings]):
    """Shows a value in the log and the trace, and passes its input on."""

    type_name = "debug"
    passes_input_on = True
    needs_singleton = False

    def run(self, step: Step) -> Any:
        if not self.settings.enabled:
            return step.input
        value = step.input
        if self.settings.value:
            value = self.settings.value.render(step)
            step.note = {"value": value}
        if log.isEnabledFor(logging.INFO):
            log.info("%s: %.2000s", self.id, to_json(step.engine.secrets.scrub_for_log(value)).decode())
        return step.input
