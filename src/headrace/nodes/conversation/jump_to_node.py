from headrace.common.errors import HeadraceError
from headrace.flow.graph import Graph
from headrace.flow.node import Edge, Node
from headrace.flow.schema import END, EdgeSettings, NodeSettings


class JumpSettings(NodeSettings):
    target_node_id: str
    """A node in this flow or else in any other. Write `file-stem/name` if several have the name."""


class JumpToNode(Node[JumpSettings]):
    """Continues at another node, in any flow, with the same memory and messages. The run does not return here."""

    type_name = "jumpToNode"
    category = "Conversation"
    passes_input_on = True
    needs_singleton = False
    ports = ()

    def link(self, graph: Graph) -> None:
        name = self.settings.target_node_id
        if name == END or (name in self.flow.declared and name not in self.flow.nodes):
            return
        try:
            target = graph.find(name, near=self.flow)
        except HeadraceError as error:
            # The target may be in a file that could not be read. That file's error is reported instead.
            if not any(flow.is_incomplete for flow in graph.files if flow is not self.flow):
                self.error(error.message, "targetNodeId")
            return
        if not target.takes_input:
            self.error(f"a {target.type_name} takes no input.", "targetNodeId")
        self.connect(Edge(EdgeSettings(source=self.name, target=target.name), target, self.location))
