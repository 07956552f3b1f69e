"""Finds the guards that apply when a model reaches an action without passing them, as with an agent's `tools`."""

from collections.abc import Iterator
from typing import Any

from headrace.common.errors import HeadraceError
from headrace.engine.effects import EffectCall
from headrace.flow.node import AnyNode
from headrace.nodes.factory.guarding import wiring
from headrace.nodes.factory.guarding.limits import as_number, plain_path
from headrace.nodes.factory.guarding.wiring import AnyGuard, Remaining
from headrace.script.expressions import Expression
from headrace.script.scope import Keys, follow
from headrace.script.templates import parse


def values_to_check(call: EffectCall, protected: dict[AnyNode, list[AnyGuard]]) -> dict[AnyGuard, float]:
    """For each guard of the action's target, the value that the action would send there.

    Raises `rejected` if the target is guarded, but the value or the machine cannot be determined.
    """
    origin, arguments = call.effect.node or call.step.node, call.effect.arguments
    fixed = _fixed_arguments(origin)
    # An action whose fixed arguments differ is meant for another machine.
    alike = [
        node
        for node in protected
        if node.has_target_of(call)
        and all(fixed.get(place, value) == value for place, value in _fixed_arguments(node).items())
    ]
    if not alike or not _is_chosen_by_model(call, origin):
        return {}
    values = {}
    for node in alike:
        if all(follow(arguments, place) == value for place, value in _fixed_arguments(node).items()):
            for guard in protected[node]:
                places = list(_paths_of_value(node, guard))
                if places and all(place in fixed for place in places):
                    return {}
                values[guard] = _only_number(arguments, places, guard, call)
    if not values:
        raise _refusal(call, protected[alike[0]][0])
    return values


def _is_chosen_by_model(call: EffectCall, origin: AnyNode) -> bool:
    if origin is not call.step.node or origin.calls_model or call.step.conversation:
        return True
    has_model = call.step.is_chosen_by_model or wiring.model_before(origin, []) is not None
    return has_model and not wiring.is_constant(origin)


def _only_number(arguments: Any, places: list[Keys], guard: AnyGuard, call: EffectCall) -> float:
    numbers = {as_number(follow(arguments, place)) for place in places}
    number = numbers.pop() if len(numbers) == 1 else None
    if number is None or (guard.settings.key and guard.settings.key.expressions):
        raise _refusal(call, guard)
    return number


def _refusal(call: EffectCall, guard: AnyGuard) -> HeadraceError:
    message = f'Nothing was sent. A model may use {call.effect.name} only through the guard "{guard.name}".'
    return HeadraceError("rejected", message)


def _paths_of_value(node: AnyNode, guard: AnyGuard) -> Iterator[Keys]:
    """The paths of the node's arguments that consist only of the guard's value."""
    names: list[Keys] = [(guard.name, "value"), ("nodes", guard.name, "value")]
    if (node, Remaining.ALL) in wiring.downstream(guard):
        names += [
            ("input", "value"),
            guard.settings.path or ("input", "value" if guard.settings.value else "payload"),
        ]
    elif guard.settings.path and guard.settings.path[0] != "input":
        names.append(guard.settings.path)
    for place, written in _leaves(node.written_arguments):
        match parse(written) if isinstance(written, str) else None:
            case [Expression() as expression] if plain_path(expression) in names:
                yield place


def _fixed_arguments(node: AnyNode) -> dict[Keys, Any]:
    return {place: written for place, written in _leaves(node.written_arguments) if _is_fixed(written)}


def _is_fixed(written: Any) -> bool:
    return not isinstance(written, str) or ("${" not in written and parse(written) in ([written], []))


def _leaves(value: Any, place: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _leaves(item, (*place, str(key)))
    elif value is not None:
        yield place, value
