"""Calls a `@tool` function as an effect: validated, approved if needed, and journalled."""

import asyncio
import hashlib
import logging
from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.common.messages import ModelChoice, ToolSpec
from headrace.common.values import from_python, pack, to_text
from headrace.config.models import join_models
from headrace.config.policies import EffectPolicy, Gate, ToolPolicy
from headrace.config.value_schemas import SchemaValidator
from headrace.engine import approvals, ids, permissions, repeats, staff
from headrace.engine.effects import Effect, RecordedError
from headrace.engine.incoming import as_message
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.llm.agent_loop import AgentLoop, BoundTool
from headrace.script.scope import Names
from headrace.security.token_delivery import PYTHON_TOOLS, Delivery
from headrace.tools.definition import ARGUMENT_NAMES, AskModel, Context, Customer, Tool, ToolResult
from headrace.tools.outcomes import may_have_acted
from headrace.tools.traffic import Traffic

log = logging.getLogger("headrace")
_DEFAULT_TIMEOUT = 300
_JSON_TRIES = 2


def bind_tool(step: Step, tool: Tool) -> BoundTool:
    return BoundTool(spec(tool), lambda name, arguments: call(step, name, tool, arguments, tool.policy))


def spec(tool: Tool, hidden: Sequence[str] = ()) -> ToolSpec:
    schema = tool.parameters
    if hidden:
        properties = {name: field for name, field in schema["properties"].items() if name not in hidden}
        required = [name for name in schema.get("required", ()) if name not in hidden]
        schema = schema | {"properties": properties, "required": required}
    return ToolSpec(tool.name, tool.description, schema)


async def call(
    step: Step,
    name: str,
    tool: Tool,
    arguments: Mapping[str, Any],
    policy: ToolPolicy,
    node: AnyNode | None = None,
) -> Any:
    """Call the tool. Raises HeadraceError `rejected` or `expired` if it needed an approval and did not get it."""
    try:
        bound = tool.bind(arguments)
    except HeadraceError:
        if not step.recorded(name):
            raise
        # A deploy has changed the tool since this call was recorded. The recorded outcome still counts.
        bound = None
    # A node can add a rule or an approval to a tool, but cannot remove the tool's own.
    arguments = bound.shown if bound else dict(arguments)
    if tool.reads_customer_memory:
        await _load_facts(step)
    await permissions.permit(step, name, tool.name, arguments, policy, tool.policy)
    gates = [gate for gate in (policy.approval, tool.policy.approval) if gate]
    arguments = await require_approval(step, name, tool.name, arguments, gates, tool.identity, policy)

    async def deliver(idempotency_key: str) -> Any:
        with Delivery(step.engine.secrets, PYTHON_TOOLS) as delivery:
            return delivery.seal_result(await invoke(idempotency_key, delivery))

    async def invoke(idempotency_key: str, delivery: Delivery) -> Any:
        exact = bound if bound and bound.shown == arguments else tool.bind(arguments)
        if exact.shown != arguments:
            raise HeadraceError(
                "bad_arguments", f"{tool.name} no longer takes the arguments that were approved."
            )
        if (opened := delivery.open_fields(arguments)) is not arguments:
            exact = tool.bind(opened)
        context = await _context(step, name, idempotency_key, delivery) if tool.context_parameter else None
        try:
            with Traffic() as traffic:
                returned = await tool.call(exact, context)
            return recorded(returned)
        except HeadraceError as error:
            error.cut_off |= may_have_acted(error, traffic)
            raise
        except Exception as error:
            log.warning(
                "The tool %s raised an error in run %s.", tool.name, ids.show(step.run_id), exc_info=True
            )
            raise HeadraceError(
                "tool_error",
                f"{tool.name} raised {type(error).__name__}: {error}",
                transient=True,
                cut_off=may_have_acted(error, traffic),
            ) from None

    step.stream_event("tool", name=tool.name, arguments=arguments)
    scope = argument_scope(step, arguments)
    effect = Effect(
        "tool",
        tool.name,
        arguments,
        deliver,
        policy,
        default_timeout=_DEFAULT_TIMEOUT,
        scope=scope,
        node=node,
        runs_project_code=True,
        identity=tool.identity,
    )
    result = await step.effect(name, effect)
    if isinstance(result, dict) and "$memory" in result:
        step.recall(f"{name}.memory", lambda: step.session.remember(result["$memory"]))
        return result.get("$result")
    return result


def recorded(returned: ToolResult) -> Any:
    """Combine a tool's result and its memory update in one value, so that neither is stored without the other."""
    try:
        result = from_python(returned.result)
        # A result that happens to look like an update is wrapped too, so that it is never taken for one.
        if returned.memory or (isinstance(result, dict) and "$memory" in result):
            return {"$result": result, "$memory": from_python({**(returned.memory or {})})}
        return result
    except (
        HeadraceError,
        TypeError,
    ) as error:  # The tool has run, so this error must not look like a call that had no effect.
        raise HeadraceError("bad_value", f"Its result cannot be stored. {error}", cut_off=True) from None


def argument_scope(step: Step, arguments: Mapping[str, Any]) -> Names:
    return Names({**dict.fromkeys(ARGUMENT_NAMES, arguments), **arguments}, step)


async def require_approval(
    step: Step,
    name: str,
    tool_name: str,
    arguments: dict[str, Any],
    gates: list[Gate],
    identity: str,
    policy: EffectPolicy,
) -> dict[str, Any]:
    """Ask for an approval if a gate applies, and return the approved arguments.

    A call that is waiting keeps waiting, even if a deploy removes its gate.
    """

    scope = argument_scope(step, arguments)

    def first_gate_that_applies() -> dict[str, Any] | None:
        applying = [gate for gate in gates if not gate.when or gate.when.is_true(scope)]
        notify = next((gate.notify for gate in applying if gate.notify), None)
        return {"expires": applying[0].expires, "notify": staff.recipient(step, notify)} if applying else None

    is_gated = gates or step.recorded(f"{name}.gate")
    if not is_gated or (gate := step.recall(f"{name}.gate", first_gate_that_applies)) is None:
        return arguments
    listed = ", ".join(f"{key}={to_text(value)}" for key, value in arguments.items())
    summary = f"{tool_name}({step.engine.secrets.scrub(listed):.500})"
    once_key = (identity, policy.once_key.render(scope)) if policy.once_key else None
    signature = repeats.Signature.of(step, identity, arguments, once_key)
    question = approvals.Question(
        tool_name, summary, arguments, gate["expires"], gate.get("notify"), signature
    )
    decision = await approvals.ask(step, f"{name}.approval", question)
    if decision["status"] != "approved":
        cause = (
            "an operator rejected it" if decision["status"] == "rejected" else "nobody approved it in time"
        )
        raise HeadraceError(
            decision["status"], f"{tool_name} did not run: {cause}. {decision.get('note') or ''}".strip()
        )
    return dict(decision["arguments"])


async def _load_facts(step: Step) -> None:
    """A run begins with its customer's facts only if the flows use them."""
    if not step.graph.uses_customer_memory:
        await step.load_facts()


async def _context(step: Step, name: str, idempotency_key: str, delivery: Delivery) -> Context:
    session = step.session
    await session.load_turns()
    await _load_facts(step)
    llm = _ask_model(step, name)
    return Context(
        delivery.open_memory(deepcopy(session.memory)),
        from_python(session.messages),
        session.id,
        idempotency_key,
        llm,
        step.engine.secrets.get,
        Customer(**customer) if "id" in (customer := step.customer) else None,
    )


def _ask_model(step: Step, name: str) -> AskModel:
    loop = asyncio.get_running_loop()
    asked: list[str] = []

    async def ask(
        prompt: str,
        images: Sequence[Any],
        system: str,
        model: str | list[str] | None,
        schema: dict[str, Any] | None,
    ) -> Any:
        message = step.engine.secrets.scrub_for_log(as_message({"content": prompt, "attachments": images}))
        system = step.engine.secrets.scrub_for_log(system)
        # The call is named by its content, because a repeated tool may ask other things, or in another order.
        asked.append(digest := hashlib.sha256(pack((message, system, model, schema))).hexdigest()[:12])
        agent_loop = AgentLoop(
            step,
            ModelChoice(join_models(model)),
            system,
            messages=[message],
            shape=SchemaValidator(schema) if schema else None,
        )
        agent_loop.name = f"{name}.llm.{digest}.{asked.count(digest)}"
        agent_loop.is_inside_action = True
        try:
            with Traffic():  # Keep the model's requests from being counted as the tool's own.
                reply = await agent_loop.run(_JSON_TRIES)
        except RecordedError as error:
            step.forget(error)  # Only the tool's outcome is kept, so its next try asks the model again.
            raise
        return agent_loop.data if schema else reply["message"]["content"]

    def llm(
        prompt: str,
        *,
        images: Sequence[Any] = (),
        system: str = "",
        model: str | list[str] | None = None,
        output_schema: dict[str, Any] | None = None,
    ) -> Any:
        answer = ask(prompt, images, system, model, output_schema)
        try:
            callers_loop = asyncio.get_running_loop()
        except RuntimeError:  # The tool is sync.
            return asyncio.run_coroutine_threadsafe(answer, loop).result()
        return (
            answer
            if callers_loop is loop
            else asyncio.wrap_future(asyncio.run_coroutine_threadsafe(answer, loop))
        )

    return llm
