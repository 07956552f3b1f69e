"""Stands at each guarded effect: judges the value again as it leaves, and counts it if it did."""

from collections.abc import Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple, cast

from headrace.engine import effects
from headrace.engine.effects import Effect
from headrace.engine.log import Entry
from headrace.engine.step import Step
from headrace.errors import HeadraceError
from headrace.flow.graph import Graph
from headrace.flow.node import AnyNode
from headrace.guarding import wiring
from headrace.guarding.history import History
from headrace.guarding.limits import GuardSettings
from headrace.guarding.wiring import AnyGuard


class Pass(NamedTuple):
    """A guard's consent to one value, as the run's log has it."""

    guard: AnyGuard
    output: dict[str, Any]
    note: dict[str, Any]


class Supervisor:
    """There is one for each graph with a guard. It reads the edges on first use, when jumps are linked too."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        for node in filter(wiring.acts, graph.nodes.values()):
            node.supervisor = self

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

    async def __call__(self, step: Step, key: str, effect: Effect) -> Any:
        counted = {} if effect.kind == "model" else dict(_histories(step, effect))
        if not counted:
            return await effects.perform(step, key, effect)
        async with AsyncExitStack() as locks:
            for name in sorted({history.name for history in counted}):
                await locks.enter_async_context(step.hold("sending", name))
            return await self._send(step, key, effect, counted)

    async def _send(self, step: Step, key: str, effect: Effect, counted: dict[History, Pass]) -> Any:
        attempt, record = f"{step.run.id}:{key}", step.run.latest.get(key)
        phase = record.phase if record else "cleared"
        if phase == "failed":  # It has been accounted for.
            return await effects.perform(step, key, effect)
        if phase == "cleared" and not effect.is_repeatable:
            for history in counted:
                history.withdraw(attempt)
        if phase == "cleared" or (phase == "started" and effect.is_repeatable):
            _judge(counted)
            for history, passed in counted.items():
                history.begin(attempt, passed.output["value"])
        # The engine reports no doubt about an effect that it may repeat, so that is noted here.
        was_cut_off = record is not None and effect.is_repeatable

        async def call(idempotency_key: str) -> Any:
            nonlocal was_cut_off
            before, was_cut_off = was_cut_off, True
            try:
                return await effect.call(idempotency_key)
            except HeadraceError as error:
                was_cut_off = before or error.cut_off
                raise

        try:
            result = await effects.perform(step, key, replace(effect, call=call))
        except HeadraceError as error:
            record = step.run.latest.get(key)
            is_open = record is not None and record.phase in ("started", "unknown")
            if not (was_cut_off or is_open or error.code == "outcome_unknown"):
                for history in counted:
                    history.withdraw(attempt)
            raise
        for history, passed in counted.items():
            if _was_reused(step, key):
                history.withdraw(attempt)
            else:
                history.confirm(attempt, self.period(passed.guard))
        return result


def real_id(guard: AnyGuard) -> str:
    """A test run of a draft acts for real, so it shares the history of the deployed guard."""
    return f"{guard.flow.real_id}/{guard.name}"


def guards_of(node: AnyNode) -> list[AnyGuard]:
    return node.supervisor.guards.get(node, []) if isinstance(node.supervisor, Supervisor) else []


def passes(step: Step) -> list[Pass]:
    """What the step's guards let through on the way to it, the nearest first."""
    run, waiting, found = step.run, {guard.id: guard for guard in guards_of(step.node)}, []
    position, has_merged = step.source, False
    while waiting and position:
        entry = Entry._make(run.entries[position])
        if entry.kind == "step" and entry.node in waiting and step.frame.key.startswith(entry.frame):
            guard = waiting.pop(entry.node)
            found += [Pass(guard, run.values[position], entry.note)] if entry.port == "main" else []
        has_merged |= run.graph.nodes[entry.node].gathers  # The log names only one of a merge's sources.
        position = position - 1 if has_merged else entry.source
    return found


def _histories(step: Step, effect: Effect) -> Iterator[tuple[History, Pass]]:
    for passed in passes(step):
        if name := passed.note.get("history"):
            initial = passed.guard.settings.initial
            yield History(step.engine, name, initial), passed
            # Whoever chooses the topic must not be able to carry one topic's value over to another.
            if effect.kind == "publish" and getattr(step.node, "has_computed_topic", False):
                name = f"{real_id(passed.guard)} on {effect.arguments['topic']}"
                yield History(step.engine, name, initial), passed


def _judge(counted: dict[History, Pass]) -> None:
    for history, (guard, output, _) in counted.items():
        if not (allowed := guard.settings.allowed(history)).holds(output["value"]):
            raise HeadraceError(
                "rejected",
                f'{output["value"]} is too far from the values sent meanwhile, for "{guard.name}": {allowed}.',
            )


def _was_reused(step: Step, key: str) -> bool:
    """Whether a `onceKey` gave an earlier run's result, so that nothing was sent."""
    records = reversed(step.run.records)
    return next(
        ("reused" in data for each, phase, _, data in records if (each, phase) == (key, "started")), False
    )
