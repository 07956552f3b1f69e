from functools import lru_cache, partial
from typing import Any

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.messages import ToolSpec
from headrace.common.values import from_json, to_json, to_text
from headrace.config.policies import EffectPolicy, ToolPolicy
from headrace.config.value_schemas import SchemaValidator
from headrace.engine import permissions
from headrace.engine.backend import Backend
from headrace.engine.effects import Effect, EffectCall
from headrace.engine.step import Emit, Step
from headrace.flow.checks import Check
from headrace.flow.node import Node
from headrace.flow.schema import NodeSettings
from headrace.integrations.mcp.servers import Servers, declared
from headrace.llm import python_tools
from headrace.llm.agent_loop import BoundTool
from headrace.llm.bound_tools import NOT_APPROVED
from headrace.llm.signatures import tool_name
from headrace.script.scope import WithBody
from headrace.script.templates import Arguments
from headrace.security.token_delivery import Delivery

_DEFAULT_TIMEOUT = 300


class McpToolSettings(ToolPolicy, NodeSettings):
    server: str
    """Its name under `mcpServers` in headrace.yaml."""
    tool_name: str | None = None
    """The tool to call. A node that is attached to an agent can leave it out, and offer several."""
    tools: list[str] | None = None
    """The tools to offer. Defaults to all that the server has."""
    parameters: Arguments | None = None
    """Arguments that the flow fixes, and a model neither sees nor changes. On an edge, defaults to the input."""
    description: str | None = None
    """The description of `toolName` that the model sees, in place of the server's."""


class McpTool(Node[McpToolSettings]):
    """Calls a tool of an MCP server. Attached to an agent, it offers the server's tools to the model."""

    type_name = "mcpTool"
    category = "Actions"
    needs_singleton = False
    attaches_as = "tool"
    ports = ("main", *NOT_APPROVED)
    output_fields = ("text", "data", "files")

    @property
    def acts(self) -> bool:
        return True

    @property
    def forwards_input(self) -> bool:
        return self.settings.parameters is None

    @property
    def written_arguments(self) -> Any:
        return self.settings.parameters.source if self.settings.parameters else None

    def has_target_of(self, call: EffectCall) -> bool:
        return call.effect.name == f"{self.settings.server}/{self.settings.tool_name}"

    def check(self, check: Check) -> None:
        settings = self.settings
        check.attempt(self, "server", lambda: declared(check.settings, settings.server))
        for field in settings.argument_templates:
            check.allow_names(field, None)
        check.gate(self, "approval", settings.approval)
        if settings.tool_name and settings.tools is not None:
            self.error('write either "toolName" or "tools".', "tools")
        if self.sources and not settings.tool_name:
            self.error('on an edge it needs a "toolName".')

    async def warm_up(self, engine: Backend) -> None:
        await engine.service(Servers).prepare()

    async def run(self, step: Step) -> Any:
        [spec] = await self._specs(step, "tools")
        given = step.input["body"] if isinstance(step.lookup("input"), WithBody) else step.input
        given = given if isinstance(given, dict) and not self.settings.parameters else {}
        known = spec.parameters.get("properties")
        arguments = {name: given[name] for name in given if known is None or name in known}
        try:
            return await self._call(step, spec, "call", arguments)
        except HeadraceError as error:
            if error.code in NOT_APPROVED:
                return Emit((error.code, step.input))
            raise

    async def bind_tools(self, step: Step) -> list[BoundTool]:
        async def call(spec: ToolSpec, name: str, arguments: dict[str, Any]) -> Any:
            return _for_a_model(await self._call(step, spec, name, arguments))

        specs = await self._specs(step, f"tools.{self.name}")
        if (parameters := self.settings.parameters) and step.engine.starts_mcp_servers:
            known = {name for spec in specs for name in spec.parameters.get("properties", ())}
            # Otherwise a misspelt name would leave the real argument to the model.
            for name in parameters.fields(step).keys() - known:
                message = f'"{self.name}" has no tool with an argument "{name}".{did_you_mean(name, known)}'
                raise HeadraceError("bad_arguments", message)
        return [BoundTool(self._spec_for_model(step, spec), partial(call, spec)) for spec in specs]

    async def _specs(self, step: Step, name: str) -> list[ToolSpec]:
        """List the tools. The list is journalled, so that a resumed run has the same tools that it began with."""
        settings, engine = self.settings, step.engine
        wanted = [settings.tool_name] if settings.tool_name else settings.tools

        async def fetch(_: str) -> list[dict[str, Any]]:
            tools = {tool["name"]: tool for tool in await engine.service(Servers).tools(settings.server)}
            for each in wanted or ():
                if each not in tools:
                    hint = did_you_mean(each, tools) or f" It has: {', '.join(tools):.500}."
                    raise HeadraceError("unknown_tool", f'"{settings.server}" has no tool "{each}".{hint}')
            return [tools[each] for each in (tools if wanted is None else wanted)]

        if not engine.starts_mcp_servers and wanted is not None:
            listed = wanted
        else:
            policy = EffectPolicy.model_construct(retry=settings.retry)
            timeout = 2 * declared(engine.settings, settings.server).start_timeout
            listed = await step.effect(
                name, Effect("listing", f"{self.id}.tools", None, fetch, policy, True, timeout)
            )
        # A scenario gives only the tools' names.
        return [
            ToolSpec(**tool) if isinstance(tool, dict) else ToolSpec(tool, "", {"type": "object"})
            for tool in listed
        ]

    def _spec_for_model(self, step: Step, spec: ToolSpec) -> ToolSpec:
        pinned, schema = self._pinned(step, spec), spec.parameters
        properties = {
            name: field for name, field in schema.get("properties", {}).items() if name not in pinned
        }
        required = [name for name in schema.get("required", ()) if name not in pinned]
        description = (self.settings.tool_name and self.settings.description) or spec.description
        return ToolSpec(
            tool_name(spec.name), description, schema | {"properties": properties, "required": required}
        )

    def _pinned(self, step: Step, spec: ToolSpec) -> dict[str, Any]:
        """The fixed arguments for one tool.

        If the node has several tools, each gets only the arguments that it declares.
        """
        parameters = self.settings.parameters
        if parameters is None:
            return {}
        pinned = step.recall(f"pinned.{self.name}", lambda: parameters.fields(step))
        known = spec.parameters.get("properties")
        return {
            name: pinned[name] for name in pinned if self.settings.tool_name or known is None or name in known
        }

    async def _call(self, step: Step, spec: ToolSpec, name: str, arguments: dict[str, Any]) -> Any:
        settings, servers = self.settings, step.engine.service(Servers)
        arguments = from_json(to_json(arguments | self._pinned(step, spec)))  # Bytes go as base64.
        if fault := _shape(to_json(spec.parameters)).first_error(arguments):
            raise HeadraceError("bad_arguments", f"The arguments for {spec.name} are wrong. {fault}.")
        identity = f"{settings.server}/{spec.name}"
        await permissions.permit(step, name, spec.name, arguments, settings)
        if settings.approval:
            arguments = await python_tools.require_approval(
                step, name, spec.name, arguments, [settings.approval], identity, settings
            )
        record = step.recorded(name)
        failed_start: list[HeadraceError] = []
        if record is None or record.phase == "cleared":
            # Connect first, so that a slow start does not use up the call's timeout and leave its outcome unknown.
            try:
                await servers.connect(settings.server)
            except HeadraceError as error:
                failed_start.append(error)

        async def call(key: str) -> Any:
            if failed_start:
                raise failed_start.pop()
            with Delivery(step.engine.secrets, f'the MCP server "{settings.server}"') as delivery:
                result = await servers.call(settings.server, spec.name, delivery.open_fields(arguments), key)
                return delivery.seal_result(result)

        step.stream_event("tool", name=spec.name, arguments=arguments)
        scope = python_tools.argument_scope(step, arguments)
        # `only_reads` is never set, because a server's claim that a tool is read-only is an unchecked hint.
        effect = Effect(
            "tool",
            identity,
            arguments,
            call,
            settings,
            False,
            _DEFAULT_TIMEOUT,
            scope,
            destination=f"mcp {settings.server}",
            node=self,
        )
        return await step.effect(name, effect)


@lru_cache(maxsize=256)
def _shape(schema: bytes) -> SchemaValidator:
    return SchemaValidator(from_json(schema))


def _for_a_model(result: Any) -> Any:
    """Convert a result to text for a model. Servers repeat `data` as text, and a model cannot use Base64."""
    if not isinstance(result, dict) or result.keys() != set(McpTool.output_fields):
        return result
    files = [f"[{file['mediaType']}, {len(file['data'])} bytes]" for file in result["files"]]
    text = result["text"] or ("Done." if result["data"] is None else to_text(result["data"]))
    return "\n".join([text, *files])
