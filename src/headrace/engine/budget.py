"""A flow's limit on model calls, tokens and dollars, over a sliding window that survives restarts."""

from typing import TYPE_CHECKING

from headrace.errors import HeadraceError
from headrace.flow.schema import Budget

if TYPE_CHECKING:
    from headrace.engine.step import Step

_SCOPE = "budget"
_BUCKETS = 60


def admit_call(step: "Step") -> bool:
    """Count one model call, or refuse it. Returns whether any budget applies."""
    budgets = _budgets(step)
    for flow, budget in budgets.items():
        buckets = _in_window(step, flow, budget)
        limits = {"modelCalls": budget.model_calls, "tokens": budget.tokens, "usd": budget.usd}
        for name, limit in limits.items():
            if limit is not None and sum(bucket.get(name, 0) for bucket in buckets) >= limit:
                raise _exceeded(
                    f'The flow "{flow}" has used its budget of {limit:g} {name} per {budget.per:g} s.'
                )
        if budget.model_calls is budget.tokens is None and any("unpriced" in bucket for bucket in buckets):
            raise _exceeded(
                f'The flow "{flow}" uses a model of unknown price. Give its budget tokens or modelCalls.'
            )
    _add(step, {"modelCalls": 1})
    return bool(budgets)


def charge(step: "Step", *, tokens: int, usd: float | None) -> None:
    _add(step, {"tokens": tokens, **({"unpriced": 1} if usd is None else {"usd": usd})})


def _budgets(step: "Step") -> dict[str, Budget]:
    """After a jump, both the flow that started the run and the one that calls the model pay."""
    flows = (step.run.trigger.flow, step.node.flow)
    return {flow.id: flow.settings.budget for flow in flows if flow.settings.budget}


def _in_window(step: "Step", flow: str, budget: Budget) -> list[dict[str, float]]:
    oldest = step.engine.clock.now() - budget.per
    return [bucket for bucket in step.engine.state.get(_SCOPE, flow, ()) if bucket["to"] > oldest]


def _add(step: "Step", amounts: dict[str, float]) -> None:
    now = step.engine.clock.now()
    for flow, budget in _budgets(step).items():
        buckets = _in_window(step, flow, budget)
        is_open = buckets and now - buckets[-1]["from"] < budget.per / _BUCKETS
        bucket = buckets.pop() if is_open else {"from": now}
        added = {name: bucket.get(name, 0) + amount for name, amount in amounts.items()}
        step.engine.state.set(_SCOPE, flow, [*buckets, bucket | added | {"to": now}])


def _exceeded(message: str) -> HeadraceError:
    return HeadraceError("budget_exceeded", message)
