"""Stands at each guarded effect: judges the value again as it leaves, and counts it if it did."""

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
from headrace.nodes.factory.guarding import side_doors, wiring
from headrace.nodes.factory.guarding.history import History
from headrace.nodes.factory.guarding.limits import GuardSettings
from headrace.nodes.factory.guarding.wiring import AnyGuard


class Pass(NamedTuple):
    """A guard's consent to one value, as the run's log has it."""

    guard: AnyGuard
    output: dict[str, Any]
    note: dict[str, Any]


class Supervisor:
    """There is one for each graph with a guard. It reads the edges on first use, when jumps are linked too."""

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
        """How long its history is needed, by it or by a guard with the same key."""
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
        passed = self.passes(call.step) if call.step.node in self.guards else []
        counted = dict(_histories(call, passed or self._passes_at_the_door(call)))
        if not counted:
            return await call_next(call)
        async with AsyncExitStack() as locks:
            for name in sorted({history.name for history in counted}):
                await locks.enter_async_context(call.step.hold("sending", name))
            return await self._send(call_next, call, counted)

    def passes(self, step: Step) -> list[Pass]:
        """What the step's guards let through on the way to it, the nearest first."""
        waiting, found = {guard.id: guard for guard in self.guards.get(step.node, ())}, []
        position, has_merged = step.source, False
        while waiting and position:
            entry, output = step.log_entry(position)
            if entry.kind == "step" and entry.node in waiting and step.branch_key.startswith(entry.frame):
                guard = waiting.pop(entry.node)
                found += [Pass(guard, output, entry.note)] if entry.port == "main" else []
            has_merged |= step.graph.nodes[entry.node].gathers  # The log names only one of a merge's sources.
            position = position - 1 if has_merged else entry.source
        return found

    def _passes_at_the_door(self, call: EffectCall) -> list[Pass]:
        """For an action that has come past no guard, although it goes where a guarded one does."""
        found = []
        for guard, value in side_doors.values_to_judge(call, self.guards).items():
            if call.record is None and not guard.settings.range.holds(value):
                raise HeadraceError(
                    "rejected", f"Nothing was sent. {value} is out of range: {guard.settings.range}."
                )
            note = {"history": history_name(guard)} if guard.settings.has_history else {}
            found.append(Pass(guard, {"value": value}, note))
        return found

    async def _send(self, call_next: Handler, call: EffectCall, counted: dict[History, Pass]) -> Any:
        step, key, effect = call.step, call.key, call.effect
        attempt, record = f"{step.run_id}:{key}", call.record
        phase = record.phase if record else "cleared"
        if phase == "failed":  # It has been accounted for.
            return await call_next(call)
        if phase == "cleared" and not effect.is_repeatable:
            for history in counted:
                history.withdraw(attempt)
        if phase == "cleared" or (phase == "started" and effect.is_repeatable):
            _judge(counted)
            for history, passed in counted.items():
                history.begin(attempt, passed.output["value"])
        # The engine reports no doubt about an effect that it may repeat, so that is noted here.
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
            record = call.record
            is_open = record is not None and record.phase in ("started", "unknown")
            if not (was_cut_off or is_open or error.code == "outcome_unknown"):
                for history in counted:
                    history.withdraw(attempt)
            raise
        for history, passed in counted.items():
            if call.was_reused:
                history.withdraw(attempt)
            else:
                history.confirm(attempt, self.period(passed.guard))
        return result


def supervisor_of(node: AnyNode) -> Supervisor | None:
    found = node.flow.graph.middleware.get(Stage.GUARDS)
    return found if isinstance(found, Supervisor) else None


def guards_of(node: AnyNode) -> list[AnyGuard]:
    supervisor = supervisor_of(node)
    return supervisor.guards.get(node, []) if supervisor else []


def passes(step: Step) -> list[Pass]:
    supervisor = supervisor_of(step.node)
    return supervisor.passes(step) if supervisor else []


def history_name(guard: AnyGuard, machine: str | None = None) -> str:
    """`machine` is what its `key` gives, if that is a template."""
    key = guard.settings.key
    if key is None:
        return guard.identity
    return f"{guard.identity} for {machine}" if key.expressions else f"shared {key.source}"


def _histories(call: EffectCall, passes: list[Pass]) -> Iterator[tuple[History, Pass]]:
    step, effect = call.step, call.effect
    for passed in passes:
        if name := passed.note.get("history"):
            initial = passed.guard.settings.initial
            yield History(step.engine, name, initial), passed
            # Whoever chooses the topic must not be able to carry one topic's value over to another.
            if effect.kind == "publish" and getattr(step.node, "has_computed_topic", False):
                name = f"{passed.guard.identity} on {effect.arguments['topic']}"
                yield History(step.engine, name, initial), passed


def _judge(counted: dict[History, Pass]) -> None:
    for history, (guard, output, _) in counted.items():
        if not (allowed := guard.settings.allowed(history)).holds(output["value"]):
            raise HeadraceError(
                "rejected",
                f'{output["value"]} is too far from the values sent meanwhile, for "{guard.name}": {allowed}.',
            )
