"""Which models a project calls, with which parameters, and what each must be able to do."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from headrace.common.messages import ModelChoice
from headrace.doctor.probe import Context
from headrace.flow.node import AnyNode
from headrace.llm.agent_node import AgentNode
from headrace.llm.model_node import ModelNode, ModelSettings
from headrace.nodes.actions.browser_task import DEFAULT_MODEL, BrowserTask
from headrace.nodes.actions.tool import ToolNode
from headrace.nodes.agents.customer_memory import CustomerMemory
from headrace.project.layout import SETTINGS_FILE

Capability = Literal["tool call", "schema", "stream", "forced tool call", "JSON mode"]


@dataclass(frozen=True)
class Use:
    user: str
    choice: ModelChoice
    needs: set[Capability]
    timeout: float | None = None


def uses(context: Context) -> Iterator[Use]:
    if context.project.settings.model:
        yield Use(SETTINGS_FILE, ModelChoice(), set())
    for node in context.graph.nodes.values():
        is_routed = any(routes.prompted for routes in node.routes.values())
        forced: set[Capability] = {"forced tool call"}
        if isinstance(node, ModelNode):
            # The choice of a node that is only a model is part of its host's.
            if node.attaches_as != "model" or node.sources or not node.attached_to:
                needs = {*_needs(context, node), *(forced if is_routed else ())}
                yield Use(node.id, _choice(context, node), needs, node.settings.timeout)
        elif is_routed:
            yield Use(node.id, ModelChoice(), forced)
        if isinstance(node, ToolNode) and _has_arguments_to_fill(context, node):
            yield Use(node.id, ModelChoice(node.settings.model), forced)


def _choice(context: Context, node: ModelNode[ModelSettings]) -> ModelChoice:
    model = node.choice.model
    if isinstance(node, BrowserTask):
        model = model or context.project.settings.model or DEFAULT_MODEL
    return replace(node.choice, model=model, response_format="text")


def _needs(context: Context, node: ModelNode[ModelSettings]) -> Iterator[Capability]:
    if isinstance(node, BrowserTask):
        yield "tool call"
        return
    if _has_tools(context, node):
        yield "tool call"
    if node.choice.response_format != "text":
        yield "JSON mode"
    if node.shape:
        yield "schema"
    elif node.sends_messages:
        yield "stream"


def _has_tools(context: Context, node: AnyNode) -> bool:
    memories = node.attached.get("memory", ())
    return isinstance(node, AgentNode) and bool(
        node.settings.tools
        or node.attached.get("tool")
        or any(isinstance(each, CustomerMemory) and each.settings.fields != {} for each in memories)
        or any(tool.is_global for tool in context.toolbox.tools.values())
    )


def _has_arguments_to_fill(context: Context, node: ToolNode) -> bool:
    tool = context.toolbox.tools.get(node.settings.tool_name)
    return bool(
        node.sources and tool and {*tool.parameters["properties"]} - {*(node.written_arguments or ())}
    )
