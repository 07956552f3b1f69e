"""`allowIf` and `confirm`: what must hold, and what the customer must agree to, before a call is made."""

from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from headrace.common import markdown
from headrace.common.errors import HeadraceError
from headrace.common.values import to_text
from headrace.config.policies import Permission
from headrace.engine import confirmations, tool_results
from headrace.engine.effects import EffectCall, Handler
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.script.scope import BUILT_IN_NAMES, CUSTOMER, MISSING, Names
from headrace.script.templates import Compiled, Text
from headrace.tools.definition import ARGUMENT_NAMES, RESULTS

_RESERVED_NAMES = frozenset({*BUILT_IN_NAMES, CUSTOMER})


def require_permission(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    policy = call.effect.policy
    if not (policy.allow_if or policy.confirm) or _has_caller_asked(call.step):
        return call_next(call)
    return _if_permitted(call_next, call)


async def _if_permitted(call_next: Handler, call: EffectCall) -> Any:
    step, effect = call.step, call.effect
    title = step.node.settings.display_name or step.node.name
    await permit(step, call.key.removeprefix(step.key("")), title, effect.arguments, effect.policy)
    return await call_next(call)


async def permit_node(step: Step, name: str, node: AnyNode, rule: Permission, arguments: Any) -> None:
    """Judge a model's call of a node by the model's arguments, before the branch `name` runs it."""
    await permit(step, name, node.settings.display_name or node.name, arguments, rule)
    step.recall(f"{name}.permitted", lambda: node.id)


async def permit(
    step: Step, name: str, title: str, arguments: Any, rule: Permission, own: Permission | None = None
) -> None:
    """Raise `not_allowed` or `not_confirmed` unless the call may be made. Each call is judged once.

    `rule` is the node's, and `own` is the one that a Python tool declares.
    """
    rules = [each for each in (rule, own) if each and (each.allow_if or each.confirm)]
    is_judged = step.recorded(f"{name}.verdict")
    # A call that has begun goes on, even if a deploy has given it a rule.
    if not is_judged and (not rules or step.recorded(name)):
        return
    verdict = step.recall(f"{name}.verdict", lambda: _judge(step, title, arguments, rules, own))
    if verdict["unmet"]:
        raise HeadraceError("not_allowed", f"{title} is allowed only if this holds: {verdict['unmet']}")
    if verdict["question"]:
        await confirmations.ask(step, f"{name}.confirmation", verdict["question"])
        if verdict["arguments"] != step.engine.digest(arguments):
            raise HeadraceError(
                "bad_arguments", f"The arguments of {title} have changed since they were confirmed."
            )


def _judge(
    step: Step, title: str, arguments: Any, rules: Sequence[Permission], own: Permission | None
) -> dict[str, Any]:
    given = arguments if isinstance(arguments, Mapping) else {}
    names = dict.fromkeys(ARGUMENT_NAMES, arguments)
    if any(field.may_read(RESULTS) for rule in rules for field in rule.permission_templates):
        names[RESULTS] = tool_results.latest(step)

    def scope_of(field: Compiled) -> Names:
        """A model must not be able to replace `customer` or a node's output with an argument of the same name.

        A tool's own rule was written without a flow in mind, so there a node must not replace an argument.
        """
        is_tools_own = own is not None and field in own.permission_templates
        by_name = {
            name: value
            for name, value in given.items()
            if name not in _RESERVED_NAMES and (is_tools_own or not _is_node(step, name))
        }
        return Names(by_name | names, step)

    conditions = dict.fromkeys(rule.allow_if for rule in rules if rule.allow_if)
    unmet = next((each.source for each in conditions if not each.is_true(scope_of(each))), None)
    asking = [] if unmet else [rule.confirm for rule in rules if rule.confirm]
    worded = next((each.render(scope_of(each)) for each in asking if isinstance(each, Text)), None)
    question = worded or (_question(step, title, given) if asking else None)
    scrub = step.engine.secrets.scrub_for_log
    return {"unmet": unmet, "question": scrub(question), "arguments": step.engine.digest(arguments)}


def _is_node(step: Step, name: str) -> bool:
    """Whether the name stands for a node's output, even if that node has not run."""
    node = step.node.flow.nodes.get(name)
    return (node is not None and not node.attached_to) or step.lookup(name) is not MISSING


def _question(step: Step, title: str, arguments: Mapping[str, Any]) -> str:
    """Headrace words it, so that a model cannot describe one thing and do another."""
    texts = {name: " ".join(to_text(value).split()) for name, value in arguments.items() if value is not None}
    lines = [f"- {markdown.escape(f'{name}: {text}')}" for name, text in texts.items() if text != "{}"]
    heading = f"{step.run.trigger.notices.confirm} **{markdown.escape(title)}**"
    return "\n\n".join(filter(None, (heading, "\n".join(lines))))


def _has_caller_asked(step: Step) -> bool:
    """Whether a model has called this node as a tool, and got permission for that call."""
    permitted = step.recorded(".permitted", prefix=step.branch_key[:-1]) if step.is_in_branch else None
    return permitted is not None and permitted.data == step.node.id and step.visit == 1
