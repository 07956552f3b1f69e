"""Budgets that all workers draw on. The ledger's own rules are applied to rows that are locked meanwhile."""

from collections.abc import Callable

from headrace.cluster.lanes import Lease
from headrace.engine.budget import SCOPE, Amounts, Budgets, Ledger
from headrace.engine.clock import Clock
from headrace.engine.store import StateRow
from headrace.store.postgres import Postgres
from headrace.store.rows import writes
from headrace.values import pack, unpack

_LOCK = """INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (scope, name) DO UPDATE SET value = state.value
    RETURNING value"""


class SharedLedger(Ledger):
    def __init__(self, database: Postgres, lease: Lease, clock: Clock) -> None:
        super().__init__(clock, {}, lambda flow, buckets: None)
        self._database = database
        self._lease = lease
        self._owed: list[tuple[Budgets, Amounts]] = []

    def admit(self, budgets: Budgets) -> None:
        """Asking the database takes time, so `draw` does it, just before the call."""

    def add(self, budgets: Budgets, amounts: Amounts) -> None:
        if budgets:
            self._owed.append((budgets, amounts))

    async def draw(self, budgets: Budgets) -> None:
        """Count one model call, or refuse it. The commit before it has settled what earlier ones cost."""
        if budgets:
            await self._update(budgets, lambda ledger: ledger.admit(budgets))

    async def settle(self) -> None:
        """Store what calls have cost. It comes before their runs' commits, so a crash hides no spending."""
        while self._owed:
            await self._pay(*self._owed.pop())

    async def _pay(self, budgets: Budgets, amounts: Amounts) -> None:
        await self._update(budgets, lambda ledger: ledger.add(budgets, amounts))

    async def _update(self, budgets: Budgets, change: Callable[[Ledger], None]) -> None:
        async def attempt() -> None:
            async with self._database.transaction() as transaction:
                page = {}
                for flow in sorted(budgets):
                    [(value,)] = await transaction.fetch(_LOCK, (SCOPE, flow, pack([])))
                    page[flow] = unpack(value)
                change(Ledger(self._clock, page, page.__setitem__))
                await transaction.run(writes(StateRow(SCOPE, flow, pack(page[flow])) for flow in page))

        await self._lease.patiently(attempt)
