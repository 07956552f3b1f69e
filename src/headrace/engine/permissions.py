"""`allowIf` and `confirm`: what must hold, and what the customer must agree to, before a call is made."""

from collections.abc import Awaitable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from headrace.common import markdown
from headrace.common.errors import HeadraceError
from headrace.common.values import from_json, to_text
from headrace.config.policies import Permission
from headrace.engine import confirmations
from headrace.engine.effects import EffectCall, Handler
from headrace.engine.log import Entry
from headrace.engine.step import Step
from headrace.flow.node import AnyNode
from headrace.script.scope import MISSING, Names
from headrace.script.templates import Text
from headrace.tools.definition import ARGUMENT_NAMES, RESULTS


def require_permission(call_next: Handler, call: EffectCall) -> Awaitable[Any]:
    policy = call.effect.policy
    if not (policy.allow_if or policy.confirm) or _has_caller_asked(call.step):
        return call_next(call)
    return _if_permitted(call_next, call)


async def _if_permitted(call_next: Handler, call: EffectCall) -> Any:
    step, effect = call.step, call.effect
    title = step.node.settings.display_name or step.node.name
    await permit(step, call.key.removeprefix(step.key("")), title, effect.arguments, [effect.policy])
    return await call_next(call)


async def permit_node(step: Step, name: str, node: AnyNode, rule: Permission, arguments: Any) -> None:
    """Judge a model's call of a node by the model's arguments, before the branch `name` runs it."""
    await permit(step, name, node.settings.display_name or node.name, arguments, [rule])
    step.recall(f"{name}.permitted", lambda: node.id)


async def permit(step: Step, name: str, title: str, arguments: Any, rules: Sequence[Permission]) -> None:
    """Raise `not_allowed` or `not_confirmed` unless the call may be made. Each call is judged once."""
    rules = [rule for rule in rules if rule.allow_if or rule.confirm]
    is_judged = step.recorded(f"{name}.verdict")
    # A call that has begun goes on, even if a deploy has given it a rule.
    if not is_judged and (not rules or step.recorded(name)):
        return
    verdict = step.recall(f"{name}.verdict", lambda: _judge(step, title, arguments, rules))
    if verdict["unmet"]:
        raise HeadraceError("not_allowed", f"{title} is allowed only if this holds: {verdict['unmet']}")
    if verdict["question"]:
        await confirmations.ask(step, f"{name}.confirmation", verdict["question"])
        if verdict["arguments"] != step.engine.digest(arguments):
            raise HeadraceError(
                "bad_arguments", f"The arguments of {title} have changed since they were confirmed."
            )


def _judge(step: Step, title: str, arguments: Any, rules: Sequence[Permission]) -> dict[str, Any]:
    given = arguments if isinstance(arguments, Mapping) else {}
    # A model must not be able to replace `customer` or a node's output with an argument of the same name.
    by_name = {name: value for name, value in given.items() if step.lookup(name) is MISSING}
    scope = Names({**by_name, **dict.fromkeys(ARGUMENT_NAMES, arguments), RESULTS: _results(step)}, step)
    unmet = next(
        (rule.allow_if.source for rule in rules if rule.allow_if and not rule.allow_if.is_true(scope)), None
    )
    asking = [] if unmet else [rule.confirm for rule in rules if rule.confirm]
    worded = next((each.render(scope) for each in asking if isinstance(each, Text)), None)
    question = worded or (_question(step, title, given) if asking else None)
    scrub = step.engine.secrets.scrub_for_log
    return {"unmet": unmet, "question": scrub(question), "arguments": step.engine.digest(arguments)}


def _question(step: Step, title: str, arguments: Mapping[str, Any]) -> str:
    """Headrace words it, so that a model cannot describe one thing and do another."""
    texts = {name: " ".join(to_text(value).split()) for name, value in arguments.items() if value is not None}
    lines = [f"- {markdown.escape(f'{name}: {text}')}" for name, text in texts.items() if text != "{}"]
    heading = f"{step.run.trigger.notices.confirm} **{markdown.escape(title)}**"
    return "\n\n".join(filter(None, (heading, "\n".join(lines))))


def _results(step: Step) -> dict[str, Any]:
    """The latest result of each tool, from the turns that its model can see and from this run."""
    run, results = step.run, {}
    for message in (step.model_conversation or step.session).messages:
        if message["role"] == "tool" and not message.get("isError"):
            results[message["name"]] = message["content"]
            with suppress(ValueError, HeadraceError):
                results[message["name"]] = from_json(message["content"])
    for key, phase, _, details in run.records:
        if phase == "started" and details["kind"] == "tool" and (latest := run.latest[key]).phase == "done":
            is_wrapped = isinstance(latest.data, dict) and "$memory" in latest.data
            results[details["name"].rpartition("/")[2]] = (
                latest.data.get("$result") if is_wrapped else latest.data
            )
    for entry, value in zip(map(Entry._make, run.entries), run.values, strict=True):
        if (
            entry.kind == "step"
            and entry.port == "main"
            and (node := run.graph.nodes[entry.node]).attached_to
        ):
            results[node.name] = value
    return results


def _has_caller_asked(step: Step) -> bool:
    """Whether a model has called this node as a tool, and got permission for that call."""
    permitted = step.recorded(".permitted", prefix=step.branch_key[:-1]) if step.is_in_branch else None
    return permitted is not None and permitted.data == step.node.id and step.visit == 1
