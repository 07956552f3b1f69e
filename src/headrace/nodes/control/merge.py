from typing import Any

from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings


class Merge(Node[NodeSettings]):
    """Waits until no other branch can still arrive, and emits what came, by the name of its source."""

    type_name = "merge"
    needs_singleton = False
    gathers = True

    def run(self, step: Step) -> Any:
        return dict(step.input)  # The log holds the parts, and this copy makes it hold the whole too.
