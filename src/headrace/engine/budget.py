"""Limits on model calls, tokens and dollars, for a flow or each of its customers, over a sliding window."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from headrace.common.errors import HeadraceError
from headrace.engine.clock import Clock
from headrace.flow.schema import Budget

if TYPE_CHECKING:
    from headrace.engine.step import Step

SCOPE = "budget"
_BUCKETS = 60
_FOR_PUBLIC_CALLERS = [
    Budget.model_construct(model_calls=100, per=3600, each="customer"),
    Budget.model_construct(model_calls=1000, per=3600),
]
"""The budgets of anonymous callers in a flow that states no budget."""
Amounts = dict[str, float]


class Account(NamedTuple):
    budget: Budget
    who: str
    """The account's owner, worded as the subject of an error message."""
    remedy: str = ""


Accounts = dict[str, Account]
"""Accounts by the name under which their spending is stored."""


def admit_call(step: "Step") -> bool:
    """Count one model call, or refuse it. Returns whether any budget applies."""
    accounts = accounts_of(step)
    step.engine.ledger.admit(accounts)
    return bool(accounts)


def charge(step: "Step", *, tokens: int, usd: float | None) -> None:
    amounts: Amounts = {"tokens": tokens, **({"unpriced": 1} if usd is None else {"usd": usd})}
    step.engine.ledger.add(accounts_of(step), amounts)


def accounts_of(step: "Step") -> Accounts:
    """The accounts that pay for a call. After a jump, both the starting flow and the calling flow pay."""
    run, accounts = step.run, {}
    for flow in {run.trigger.flow, step.node.flow}:
        budgets, prefix, remedy = flow.settings.budget or [], flow.identity, ""
        if run.is_public and not budgets and flow is run.trigger.flow:
            budgets, prefix = (
                _FOR_PUBLIC_CALLERS if run.customer else _FOR_PUBLIC_CALLERS[1:],
                f"{prefix}/public",
            )
            remedy = ' That is the default for anonymous callers. To raise it, give the flow a "budget".'
        for budget in budgets:
            name, who = prefix, f'The flow "{flow.id}"'
            if budget.each == "customer":  # Runs that are for nobody in particular share one account.
                name, who = f"{name}/{step.engine.digest(run.customer)}", f'This customer of "{flow.id}"'
            # Several budgets may share a name, such as one for an hour and one for a month.
            while name in accounts:
                name += "/"
            accounts[name] = Account(budget, who, remedy)
    return accounts


def is_expired(buckets: list[Amounts], now: float) -> bool:
    return all(bucket.get("until", now) < now for bucket in buckets)


class Ledger:
    """What each account has spent, in buckets of time."""

    def __init__(
        self, clock: Clock, spent: Mapping[str, list[Amounts]], store: Callable[[str, list[Amounts]], object]
    ) -> None:
        self._clock = clock
        self._spent = spent
        self._store = store

    def admit(self, accounts: Accounts) -> None:
        for name, (budget, who, remedy) in accounts.items():
            buckets = self._in_window(name, budget)
            limits = {"modelCalls": budget.model_calls, "tokens": budget.tokens, "usd": budget.usd}
            for unit, limit in limits.items():
                if limit is not None and sum(bucket.get(unit, 0) for bucket in buckets) >= limit:
                    raise _exceeded(
                        f"{who} has used its budget of {limit:g} {unit} per {budget.per:g} s.{remedy}"
                    )
            if budget.model_calls is budget.tokens is None and any("unpriced" in each for each in buckets):
                raise _exceeded(f"{who} uses a model of unknown price. Give its budget tokens or modelCalls.")
        self.add(accounts, {"modelCalls": 1})

    def add(self, accounts: Accounts, amounts: Amounts) -> None:
        now = self._clock.now()
        for name, (budget, *_) in accounts.items():
            buckets = self._in_window(name, budget)
            is_open = buckets and now - buckets[-1]["from"] < budget.per / _BUCKETS
            bucket = buckets.pop() if is_open else {"from": now}
            added = {unit: bucket.get(unit, 0) + amount for unit, amount in amounts.items()}
            self._store(name, [*buckets, bucket | added | {"to": now, "until": now + budget.per}])

    def _in_window(self, name: str, budget: Budget) -> list[Amounts]:
        """The buckets in the window.

        One dated more than a window ahead came from a wrong clock, and is dropped.
        """
        now = self._clock.now()
        return [bucket for bucket in self._spent.get(name, ()) if abs(now - bucket["to"]) < budget.per]


def _exceeded(message: str) -> HeadraceError:
    return HeadraceError("budget_exceeded", message)
