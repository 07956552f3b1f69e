import hashlib
from functools import cached_property
from typing import Any

from pydantic import Field

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import Message, ModelChoice, ToolCall, ToolSpec
from headrace.config.models import ModelNames
from headrace.config.policies import ToolPolicy
from headrace.engine.effects import EffectCall
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.node import AnyNode, Node
from headrace.flow.schema import EffectSettings
from headrace.llm import python_tools
from headrace.llm.agent_loop import BoundTool, arguments_of, tool_message
from headrace.llm.instructions import conversation_loop
from headrace.llm.model_node import check_model
from headrace.llm.routing import runs_locally
from headrace.llm.signatures import tool_name
from headrace.script.templates import Arguments, Prompt
from headrace.tools.definition import Tool

_TRIES_TO_FILL = 3
_FILL = (
    "Call the tool {name} now, with arguments taken from the conversation and the results below. Never make "
    "up a value. If a required one is missing, call nothing and say which."
)


class ToolSettings(ToolPolicy, EffectSettings):
    tool_name: str
    """A `@tool` in the project's tools folder."""
    parameters: Arguments | None = None
    """Arguments that the flow fixes. The model neither sees nor changes them, and fills in the rest."""
    prompt: Prompt | None = None
    """Tells the model how to fill in the arguments."""
    model: ModelNames | None = Field(default=None, json_schema_extra={"format": "model"})
    """`provider:model` for filling in the arguments. Defaults to the project's."""


class ToolNode(Node[ToolSettings]):
    """Calls a Python tool, and emits its result. Attached to an agent, it offers the tool to the model."""

    type_name = "tool"
    category = "Actions"
    needs_singleton = False
    attaches_as = "tool"
    ports = ("main", "rejected", "expired")
    is_in_messages = True

    def check(self, check: Check) -> None:
        settings = self.settings
        tool = check.tool(self, "toolName", settings.tool_name)
        for field in settings.argument_templates:
            check.allow_names(field, None)
        if tool is None:
            return
        check.attempt(self, "approval", lambda: tool.check_names(settings, also=check.graph.by_name))
        for gate in (settings.approval, tool.policy.approval):
            check.gate(self, "approval", gate)
        if settings.parameters and not isinstance(settings.parameters.source, dict):
            self.error("write each argument under its name.", "parameters")
        for name in self._pinned_names:
            if name not in (known := tool.parameters["properties"]):
                self.error(
                    f'{tool.name} has no argument "{name}".{did_you_mean(name, known)}', f"parameters.{name}"
                )
        if self.sources and python_tools.spec(tool, self._pinned_names).parameters["properties"]:
            check_model(check, self, settings.model)

    @property
    def written_arguments(self) -> Any:
        return self.settings.parameters.source if self.settings.parameters else None

    def has_target_of(self, call: EffectCall) -> bool:
        return call.effect.runs_project_code and call.effect.name == self.settings.tool_name

    def leaves_a_number_to_a_model(self, check: Check) -> bool:
        tool = check.toolbox.tools.get(self.settings.tool_name)
        fields = python_tools.spec(tool, self._pinned_names).parameters["properties"].values() if tool else ()
        types = {form.get("type") for field in fields for form in field.get("anyOf", [field])}
        return not types.isdisjoint(("number", "integer", None))

    def open_arguments(self, step: Step) -> ToolSpec:
        return python_tools.spec(self._tool(step), self._pinned_names)

    def bind_tool(self, step: Step) -> BoundTool:
        async def call(name: str, arguments: dict[str, Any]) -> Any:
            return await self._call(step, name, arguments)

        spec = self.open_arguments(step)
        name = tool_name(self.name) if step.node in self._hosts_with_duplicate else spec.name
        return BoundTool(ToolSpec(name, self.settings.description or spec.description, spec.parameters), call)

    async def run(self, step: Step) -> Any:
        arguments = await self._fill_arguments(step)
        try:
            result = await self._call(step, "call", arguments)
        except HeadraceError as error:
            self._add_to_conversation(step, arguments, error.message, is_error=True)
            if error.code in ("rejected", "expired"):
                return Emit((error.code, step.input))
            raise
        self._add_to_conversation(step, arguments, result)
        return result

    @cached_property
    def _hosts_with_duplicate(self) -> set[AnyNode]:
        """The nodes to which another tool node with the same function is also attached."""
        return {
            host
            for host in self.attached_to
            for node in host.attached["tool"]
            if node is not self
            and isinstance(node, ToolNode)
            and node.settings.tool_name == self.settings.tool_name
        }

    @cached_property
    def _pinned_names(self) -> list[str]:
        source = self.settings.parameters and self.settings.parameters.source
        return list(source) if isinstance(source, dict) else []

    def _tool(self, step: Step) -> Tool:
        return step.engine.toolbox.get(self.settings.tool_name)

    def _pinned(self, step: Step) -> dict[str, Any]:
        return self.settings.parameters.fields(step) if self.settings.parameters else {}

    async def _call(self, step: Step, name: str, arguments: dict[str, Any]) -> Any:
        tool = self._tool(step)
        # The values are recorded, so that a repeat after a restart has the same arguments as well as the same key.
        pinned = step.recall(f"{name}.pinned", lambda: self._pinned(step)) if self.settings.parameters else {}
        own = {
            field: getattr(self.settings, field)
            for field in self.settings.model_fields_set & {*ToolPolicy.model_fields}
        }
        return await python_tools.call(
            step, name, tool, arguments | pinned, tool.policy.model_copy(update=own), self
        )

    async def _fill_arguments(self, step: Step) -> dict[str, Any]:
        """Get the arguments that the flow does not fix: from the route that led here, or else from a model."""
        tool, spec = self._tool(step), self.open_arguments(step)
        if not spec.parameters["properties"]:
            return {}
        step.conversation = step.session
        pinned = self._pinned(step)
        carried = (step.carried or {}).get("arguments")
        if isinstance(carried, dict) and not _validation_error(tool, carried | pinned):
            return carried
        task = (self.settings.prompt, _FILL.format(name=tool.name))
        agent_loop = await conversation_loop(step, ModelChoice(self.settings.model), *task, with_memory=True)
        is_local = runs_locally(step, agent_loop.choice)  # A small model calls no tool unless it must.
        for _ in range(_TRIES_TO_FILL):
            message = (await agent_loop.ask([spec], must_call_tool=is_local))["message"]
            fault = f"The model found no arguments for {tool.name}: {message['content']:.300}"
            for call in message.get("toolCalls", ()):
                is_ours = call["name"] == tool.name and isinstance(call["arguments"], dict)
                fault = (
                    _validation_error(tool, arguments_of(call) | pinned)
                    if is_ours
                    else f"Call {tool.name}, with a JSON object."
                )
                if not fault:
                    return arguments_of(call)
                agent_loop.messages.append(tool_message(call, fault, is_error=True))
            if not message.get("toolCalls"):
                break
        raise agent_loop.unusable("bad_arguments", fault)

    def _add_to_conversation(
        self, step: Step, arguments: dict[str, Any], result: Any, *, is_error: bool = False
    ) -> None:
        """Add the call to the session's messages, so that later prompts know about it.

        Calls in a branch are left out, because a batch's items would crowd the prompts.
        """
        if not step.is_in_branch:
            identity = hashlib.sha256(f"{step.run_id} {step.log_length} {step.key('')}".encode()).hexdigest()
            call: ToolCall = {
                "id": f"call_{identity[:20]}",
                "name": self.settings.tool_name,
                "arguments": arguments,
            }
            request: Message = {"role": "assistant", "content": "", "toolCalls": [call]}
            step.session.append([request, tool_message(call, result, is_error=is_error)])


def _validation_error(tool: Tool, arguments: dict[str, Any]) -> str:
    try:
        tool.bind(arguments)
    except HeadraceError as error:
        return error.message
    return ""
