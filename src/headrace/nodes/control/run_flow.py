from dataclasses import replace
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import ToolSpec
from headrace.engine.branches import branch, last_port
from headrace.engine.step import Emit, Step
from headrace.engine.trigger import AnyTrigger
from headrace.flow.checks import Check
from headrace.flow.graph import Graph, reach
from headrace.flow.node import Edge, Node
from headrace.flow.schema import AttachableSettings, EdgeSettings
from headrace.llm import signatures
from headrace.llm.bound_tools import NOT_APPROVED
from headrace.script.templates import Template


class RunFlowSettings(AttachableSettings):
    flow: str
    """The stem of the flow's file. Write `file-stem/trigger` if it has several triggers."""
    input: Template | None = None
    """What its trigger gets: for a webhook, the body. Defaults to this node's input."""


class RunFlow(Node[RunFlowSettings]):
    """Runs another flow inside this run, and emits that flow's last output."""

    type_name = "runFlow"
    category = "Control"
    needs_singleton = False
    attaches_as = "tool"
    ports = ("main", *NOT_APPROVED)
    trigger: AnyTrigger

    def link(self, graph: Graph) -> None:
        try:
            self.trigger = signatures.entry_trigger(graph, self.settings.flow)
        except HeadraceError as error:
            self.error(error.message, "flow")
            return
        edge = EdgeSettings(source=self.name, target=self.trigger.name, port="call")
        self.connect(Edge(edge, self.trigger, self.location))

    def check(self, check: Check) -> None:
        for node in reach([self.trigger], lambda each: each.targets) if "call" in self.routes else ():
            if node.settings.human_in_the_loop:
                self.error(
                    f"{node.id} waits for the user, which a called flow cannot do. Jump to it instead."
                )

    def default_spec(self) -> ToolSpec:
        spec = signatures.flow_spec(self.trigger)
        return replace(spec, parameters=signatures.arguments_of_node(self)) if self.settings.input else spec

    async def run(self, step: Step) -> Any:
        given = self.settings.input.render(step) if self.settings.input else step.input
        output = await branch(step, "flow", self.trigger.as_input(given), "call")
        port = last_port(step, "flow")
        return Emit((port, output)) if port in NOT_APPROVED else output
