"""A flow's limit on model calls, tokens and dollars, over a sliding window that survives restarts."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from headrace.engine.clock import Clock
from headrace.errors import HeadraceError
from headrace.flow.schema import Budget

if TYPE_CHECKING:
    from headrace.engine.step import Step

SCOPE = "budget"
_BUCKETS = 60
Budgets = dict[str, Budget]
"""By the id of their flow."""
Amounts = dict[str, float]


def admit_call(step: "Step") -> bool:
    """Count one model call, or refuse it. Returns whether any budget applies."""
    budgets = budgets_of(step)
    step.engine.ledger.admit(budgets)
    return bool(budgets)


def charge(step: "Step", *, tokens: int, usd: float | None) -> None:
    amounts: Amounts = {"tokens": tokens, **({"unpriced": 1} if usd is None else {"usd": usd})}
    step.engine.ledger.add(budgets_of(step), amounts)


def budgets_of(step: "Step") -> Budgets:
    """After a jump, both the flow that started the run and the one that calls the model pay."""
    flows = (step.run.trigger.flow, step.node.flow)
    return {flow.id: flow.settings.budget for flow in flows if flow.settings.budget}


class Ledger:
    """What each flow has spent, in buckets of time."""

    def __init__(
        self, clock: Clock, spent: Mapping[str, list[Amounts]], store: Callable[[str, list[Amounts]], object]
    ) -> None:
        self._clock = clock
        self._spent = spent
        self._store = store

    def admit(self, budgets: Budgets) -> None:
        for flow, budget in budgets.items():
            buckets = self._in_window(flow, budget)
            limits = {"modelCalls": budget.model_calls, "tokens": budget.tokens, "usd": budget.usd}
            for name, limit in limits.items():
                if limit is not None and sum(bucket.get(name, 0) for bucket in buckets) >= limit:
                    raise _exceeded(
                        f'The flow "{flow}" has used its budget of {limit:g} {name} per {budget.per:g} s.'
                    )
            if budget.model_calls is budget.tokens is None and any("unpriced" in each for each in buckets):
                raise _exceeded(
                    f'The flow "{flow}" uses a model of unknown price. Give its budget tokens or modelCalls.'
                )
        self.add(budgets, {"modelCalls": 1})

    def add(self, budgets: Budgets, amounts: Amounts) -> None:
        now = self._clock.now()
        for flow, budget in budgets.items():
            buckets = self._in_window(flow, budget)
            is_open = buckets and now - buckets[-1]["from"] < budget.per / _BUCKETS
            bucket = buckets.pop() if is_open else {"from": now}
            added = {name: bucket.get(name, 0) + amount for name, amount in amounts.items()}
            self._store(flow, [*buckets, bucket | added | {"to": now}])

    def _in_window(self, flow: str, budget: Budget) -> list[Amounts]:
        oldest = self._clock.now() - budget.per
        return [bucket for bucket in self._spent.get(flow, ()) if bucket["to"] > oldest]


def _exceeded(message: str) -> HeadraceError:
    return HeadraceError("budget_exceeded", message)
