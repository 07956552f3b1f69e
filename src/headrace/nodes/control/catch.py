from functools import cached_property
from typing import Any

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.engine.effects import RecordedError
from headrace.engine.step import Step
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode, Edge, Node
from headrace.flow.schema import EdgeSettings, NodeSettings

MOST_REPEATS = 9


class CatchSettings(NodeSettings):
    nodes: list[str] | None = None
    """The nodes whose failures it catches. By default, all in its flow."""
    uncaught: bool = False
    """Catch only failures that no `error` edge and no other catch handles."""
    fail_run: bool = False
    """Catch what nothing else handles, let the run's other branches finish, and then fail the run with that error."""


class Catch(Node[CatchSettings]):
    """Catches other nodes' failures without an edge from each, and emits the failed input with an `error` field."""

    type_name = "catch"
    category = "Control"
    needs_singleton = False

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        if self.settings.fail_run:
            self.gathers, self.ports = True, ()  # type: ignore[misc]

    def link(self, graph: Graph) -> None:
        for name in set(self.settings.nodes or ()) - self.flow.declared:
            self.error(f'there is no node "{name}".{did_you_mean(name, self.flow.declared)}', "nodes")
        for node in self._watched:
            node.connect(
                Edge(EdgeSettings(source=node.name, target=self.name, port="error"), self, self.location)
            )
        if self.settings.fail_run:  # It also waits for branches that have jumped to other flows.
            self.sources = [node for node in graph.nodes.values() if node is not self]

    def run(self, step: Step) -> Any:
        if self.settings.fail_run:
            raise RecordedError(next(iter(step.input.values()))["error"], ())
        entry = step.source_entry
        if entry.port != "error":  # A catch in another flow has passed its failure to this one.
            return step.input
        failure, failed, node = step.input["error"], step.input["input"], step.graph.nodes[entry.node]
        message = failed if isinstance(failed, dict) else {"payload": failed}
        source: dict[str, Any] = {
            "id": node.name,
            "type": node.type_name,
            "name": node.settings.display_name or "",
        }
        match message.get("error"):
            case {"source": {"id": node.name, "count": int(count)}}:
                source["count"] = count + 1
            case _:
                source["count"] = 1
        if source["count"] > MOST_REPEATS:
            raise HeadraceError(
                "error_loop", f'"{node.name}" keeps failing on one message: {failure["message"]}'
            )
        error = {
            "message": failure.get("cause", failure["message"]),
            "code": failure["code"],
            "source": source,
        }
        return message | ({"_error": message["error"]} if "error" in message else {}) | {"error": error}

    @property
    def _rank(self) -> int:
        return 2 if self.settings.fail_run else int(self.settings.uncaught)

    @cached_property
    def _watched(self) -> list[AnyNode]:
        flow, names = self.flow, self.settings.nodes
        edges = [edge.settings for edge in flow.edges if edge.settings.port == "error"]
        taken = {edge.source for edge in edges if self._rank or edge.type != "stepForward"}
        for other in flow.nodes.values():
            if isinstance(other, Catch):
                if other._rank < self._rank:
                    taken.update(node.name for node in other._watched)
                # Catch nodes are not watched, or a failure could loop forever.
                if other.settings.fail_run or not self.settings.fail_run:
                    taken.add(other.name)
        nodes = flow.nodes.values() if names is None else filter(None, map(flow.nodes.get, names))
        return [node for node in nodes if node.name not in taken and not node.attached_to]
