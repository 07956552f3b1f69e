from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings


class Junction(Node[NodeSettings]):
    """Passes its input on. Use it as a place for conditions to branch from."""

    type_name = "junction"
    passes_input_on = True
    needs_singleton = False
