"""The effect middleware of guards.

It checks each value again as it is sent, and adds it to the history if it was sent.
"""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from headrace.common.errors import HeadraceError
from headrace.engine.effects import EffectCall, Handler, Stage
from headrace.engine.step import Step
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode
from headrace.nodes.factory.guarding import bypasses, wiring
from headrace.nodes.factory.guarding.history import History
from headrace.nodes.factory.guarding.limits import GuardSettings
from headrace.nodes.factory.guarding.wiring import AnyGuard


class AllowedValue(NamedTuple):
    """A value that a guard has allowed, as the run's log records it."""

    guard: AnyGuard
    output: dict[str, Any]
    note: dict[str, Any]


class GuardMiddleware:
    """Each graph with a guard has one. It reads the edges on first use, because jumps are linked only by then."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        graph.middleware[Stage.GUARDS] = self

    @cached_property
    def protected(self) -> dict[AnyGuard, list[AnyNode]]:
        nodes = self.graph.nodes.values()
        guards = (cast(AnyGuard, node) for node in nodes if isinstance(node.settings, GuardSettings))
        return {guard: wiring.protected_by(guard) for guard in guards}

    @cached_property
    def guards(self) -> dict[AnyNode, list[AnyGuard]]:
        guards: dict[AnyNode, list[AnyGuard]] = {}
        for guard, nodes in self.protected.items():
            for node in nodes:
                guards.setdefault(node, []).append(guard)
        return guards

    def period(self, guard: AnyGuard) -> float:
        """How long a guard's history must be kept, for itself or for any guard with the same key."""
        key = guard.settings.key
        sharing = (
            each
            for each in self.protected
            if key and each.settings.key and each.settings.key.source == key.source
        )
        return max(each.settings.per or 0 for each in (guard, *sharing))

    async def __call__(self, call_next: Handler, call: EffectCall) -> Any:
        if call.effect.kind in ("model", "listing", "handler"):
            return await call_next(call)
        passed = self.allowed_values(call.step) if call.step.node in self.guards else []
        counted = dict(_histories(call, passed or self._check_bypass(call)))
        if not counted:
            return await call_next(call)
        async with AsyncExitStack() as locks:
            for name in sorted({history.name for history in counted}):
                await locks.enter_async_context(call.step.lock("sending", name))
            return await self._send(call_next, call, counted)

    def allowed_values(self, step: Step) -> list[AllowedValue]:
        """The values that the step's guards allowed on the route to it, the nearest first."""
        waiting, found = {guard.id: guard for guard in self.guards.get(step.node, ())}, []
        position, has_merged = step.source, False
        while waiting and position:
            entry, output = step.log_entry(position)
            if entry.kind == "step" and entry.node in waiting and step.branch_key.startswith(entry.frame):
                guard = waiting.pop(entry.node)
                found += [AllowedValue(guard, output, entry.note)] if entry.port == "main" else []
            has_merged |= step.graph.nodes[entry.node].gathers  # The log names only one of a merge's sources.
            position = position - 1 if has_merged else entry.source
        return found

    def _check_bypass(self, call: EffectCall) -> list[AllowedValue]:
        """Check an action that passed no guard, but has the same target as a guarded action."""
        found = []
        for guard, value in bypasses.values_to_check(call, self.guards).items():
            if call.record is None and not guard.settings.range.contains(value):
                raise HeadraceError(
                    "rejected", f"Nothing was sent. {value} is out of range: {guard.settings.range}."
                )
            note = {"history": history_name(guard)} if guard.settings.has_history else {}
            found.append(AllowedValue(guard, {"value": value}, note))
        return found

    async def _send(self, call_next: Handler, call: EffectCall, counted: dict[History, AllowedValue]) -> Any:
        step, key, effect = call.step, call.key, call.effect
        attempt, record = f"{step.run_id}:{key}", call.record
        phase = record.phase if record else "cleared"
        if phase == "failed":  # The history was already updated when it failed.
            return await call_next(call)
        if phase == "cleared" and not effect.is_repeatable:
            for history in counted:
                history.withdraw(attempt)
        if phase == "cleared" or (phase == "started" and effect.is_repeatable):
            _check_limits(counted)
            for history, passed in counted.items():
                history.begin(attempt, passed.output["value"])
        # The engine does not report an unknown outcome for a repeatable effect, so that is tracked here.
        was_cut_off = record is not None and effect.is_repeatable

        async def send(idempotency_key: str) -> Any:
            nonlocal was_cut_off
            before, was_cut_off = was_cut_off, True
            try:
                return await effect.call(idempotency_key)
            except HeadraceError as error:
                was_cut_off = before or error.cut_off
                raise

        try:
            result = await call_next(EffectCall(step, key, replace(effect, call=send)))
        except HeadraceError as error:
            if not (was_cut_off or call.is_outcome_open or error.code == "outcome_unknown"):
                for history in counted:
                    history.withdraw(attempt)
            raise
        for history, passed in counted.items():
            if call.was_reused:
                history.withdraw(attempt)
            else:
                history.confirm(attempt, self.period(passed.guard))
        return result


def middleware_of(node: AnyNode) -> GuardMiddleware | None:
    found = node.flow.graph.middleware.get(Stage.GUARDS)
    return found if isinstance(found, GuardMiddleware) else None


def guards_of(node: AnyNode) -> list[AnyGuard]:
    middleware = middleware_of(node)
    return middleware.guards.get(node, []) if middleware else []


def allowed_values(step: Step) -> list[AllowedValue]:
    middleware = middleware_of(step.node)
    return middleware.allowed_values(step) if middleware else []


def history_name(guard: AnyGuard, machine: str | None = None) -> str:
    """The name of a guard's history. `machine` is the rendered `key`, if that is a template."""
    key = guard.settings.key
    if key is None:
        return guard.identity
    return f"{guard.identity} for {machine}" if key.expressions else f"shared {key.source}"


def _histories(
    call: EffectCall, allowed_values: list[AllowedValue]
) -> Iterator[tuple[History, AllowedValue]]:
    step, effect = call.step, call.effect
    for passed in allowed_values:
        if name := passed.note.get("history"):
            initial = passed.guard.settings.initial
            yield History(step.engine, name, initial), passed
            # Each topic also has its own history, so that choosing the topic cannot carry a value over to another.
            if effect.kind == "publish" and getattr(step.node, "has_computed_topic", False):
                name = f"{passed.guard.identity} on {effect.arguments['topic']}"
                yield History(step.engine, name, initial), passed


def _check_limits(counted: dict[History, AllowedValue]) -> None:
    for history, (guard, output, _) in counted.items():
        if not (allowed := guard.settings.allowed(history)).contains(output["value"]):
            raise HeadraceError(
                "rejected",
                f'{output["value"]} is too far from the values sent meanwhile, for "{guard.name}": {allowed}.',
            )
