"""Collects the tools that a node's model may call: its attached nodes, and Python tools."""

from collections import Counter
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable
from weakref import WeakKeyDictionary

from headrace.common.errors import HeadraceError
from headrace.common.messages import ToolSpec
from headrace.common.values import to_text
from headrace.config.policies import Permission, ToolPolicy
from headrace.config.value_schemas import SchemaValidator
from headrace.engine import permissions
from headrace.engine.branches import branch, last_port
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.flow.schema import AttachableSettings
from headrace.llm import python_tools
from headrace.llm.agent_loop import BoundTool
from headrace.llm.signatures import arguments_of_node, free_name, tool_name

NOT_APPROVED = ("rejected", "expired")
_DESCRIBED: WeakKeyDictionary[AnyNode, tuple[ToolSpec, SchemaValidator]] = WeakKeyDictionary()


@runtime_checkable
class DescribesItself(Protocol):
    """A node that supplies its own description and arguments, in place of those inferred from its settings."""

    def default_spec(self) -> ToolSpec: ...


async def bind_tools(step: Step, tool_names: list[str]) -> list[BoundTool]:
    """Bind all the tools that the step's model may call.

    An attached node runs with the model's arguments as its input, unless it has its own `bind_tool(step)`. A node
    that must fetch its list of tools has `async bind_tools(step)` instead.
    """
    toolbox = step.engine.toolbox
    tools = [
        python_tools.bind_tool(step, tool) for tool in (*toolbox.global_tools, *map(toolbox.get, tool_names))
    ]
    node_tools: list[BoundTool] = []
    listed: list[tuple[AnyNode, BoundTool]] = []
    for node in dict.fromkeys(step.node.attached.get("tool", ())):
        if hasattr(node, "bind_tools"):
            listed += [(node, bound) for bound in await node.bind_tools(step)]
        else:
            own = node.bind_tool(step) if hasattr(node, "bind_tool") else bind_node(step, node)
            node_tools.append(_with_permission(step, node, own))
    uses = Counter(bound.spec.name for bound in (*tools, *node_tools, *(bound for _, bound in listed)))
    named = [(bound.spec.name, bound) for bound in node_tools]
    for node, bound in listed:  # The author did not choose these names, so two may be the same.
        name = bound.spec.name
        named.append((tool_name(f"{node.name}_{name}") if uses[name] > 1 else name, bound))
    attached: dict[str, BoundTool] = {}
    for wanted, bound in named:
        name = free_name(wanted, attached)
        attached[name] = (
            bound if name == bound.spec.name else replace(bound, spec=replace(bound.spec, name=name))
        )
    return list(({bound.spec.name: bound for bound in tools} | attached).values())


def _with_permission(step: Step, node: AnyNode, tool: BoundTool) -> BoundTool:
    rule = node.settings
    # A node with pinned arguments asks by itself, once it has them all.
    if (
        not isinstance(rule, Permission)
        or isinstance(rule, ToolPolicy)
        or not (rule.allow_if or rule.confirm)
    ):
        return tool
    shape = SchemaValidator(tool.spec.parameters)

    async def call(name: str, arguments: dict[str, Any]) -> Any:
        _require_valid(tool.spec, shape, arguments)
        await permissions.permit_node(step, name, node, rule, arguments)
        return await tool.call(name, arguments)

    return replace(tool, call=call)


def _require_valid(spec: ToolSpec, shape: SchemaValidator, arguments: dict[str, Any]) -> None:
    if fault := shape.first_error(arguments):
        raise HeadraceError("bad_arguments", f"The arguments for {spec.name} are wrong. {fault}.")


def bind_node(step: Step, node: AnyNode) -> BoundTool:
    """Bind a node as a tool.

    It runs in a branch, where its edges are followed as usual. The model gets the last output.
    """
    spec, shape = _described(node)

    async def call(name: str, arguments: dict[str, Any]) -> Any:
        _require_valid(spec, shape, arguments)
        step.stream_event("tool", name=spec.name, arguments=arguments)
        output = await branch(step, name, arguments, node)
        # Otherwise the model would treat the output as a success.
        if (port := last_port(step, name)) in NOT_APPROVED:
            raise HeadraceError(port, f"{spec.name} was not done, but {port}: {to_text(output):.500}")
        return output

    return BoundTool(spec, call)


def _described(node: AnyNode) -> tuple[ToolSpec, SchemaValidator]:
    if node not in _DESCRIBED:
        settings = node.settings if isinstance(node.settings, AttachableSettings) else None
        default = node.default_spec() if isinstance(node, DescribesItself) else None
        schema = (settings and settings.input_schema) or (
            default.parameters if default else arguments_of_node(node)
        )
        description = (settings and settings.description) or (
            default.description if default else node.settings.display_name or node.name
        )
        _DESCRIBED[node] = ToolSpec(tool_name(node.name), description, schema), SchemaValidator(schema)
    return _DESCRIBED[node]
