from typing import Any

from headrace.engine.step import Step
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings


class Merge(Node[NodeSettings]):
    """Waits until no other branch can still arrive, and emits the inputs that arrived, keyed by their source's name."""

    type_name = "merge"
    needs_singleton = False
    gathers = True

    def run(self, step: Step) -> Any:
        # The log holds only the parts. Returning a copy makes it store the whole too.
        return dict(step.input)
