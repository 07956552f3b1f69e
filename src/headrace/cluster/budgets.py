"""Budgets that all workers share.

The ordinary `Ledger` rules are applied to rows that are locked meanwhile.
"""

from collections.abc import Callable

from headrace.cluster.partitions import Lease
from headrace.common.values import pack, unpack
from headrace.engine.budget import SCOPE, Accounts, Amounts, Ledger
from headrace.engine.clock import Clock
from headrace.store.postgres import Postgres
from headrace.store.rows import StateRow
from headrace.store.sql import writes

_LOCK = """INSERT INTO state VALUES (?, ?, ?) ON CONFLICT (scope, name) DO UPDATE SET value = state.value
    RETURNING value"""


class SharedLedger(Ledger):
    def __init__(self, database: Postgres, lease: Lease, clock: Clock) -> None:
        super().__init__(clock, {}, lambda name, buckets: None)
        self._database = database
        self._lease = lease
        self._pending: list[tuple[Accounts, Amounts]] = []

    def admit(self, accounts: Accounts) -> None:
        """Do nothing here: the check needs a query, so `draw` makes it just before the call."""

    def add(self, accounts: Accounts, amounts: Amounts) -> None:
        if accounts:
            self._pending.append((accounts, amounts))

    async def draw(self, accounts: Accounts) -> None:
        """Count one model call, or refuse it. The commit before it has stored what earlier calls cost."""
        if accounts:
            await self._update(accounts, lambda ledger: ledger.admit(accounts))

    async def settle(self) -> None:
        """Store what calls have cost. This precedes their runs' commits, so a crash hides no spending."""
        while self._pending:
            await self._pay(*self._pending.pop())

    async def _pay(self, accounts: Accounts, amounts: Amounts) -> None:
        await self._update(accounts, lambda ledger: ledger.add(accounts, amounts))

    async def _update(self, accounts: Accounts, change: Callable[[Ledger], None]) -> None:
        async def attempt() -> None:
            async with self._database.transaction() as transaction:
                page = {}
                for name in sorted(accounts):
                    [(value,)] = await transaction.fetch(_LOCK, (SCOPE, name, pack([])))
                    page[name] = unpack(value)
                change(Ledger(self._clock, page, page.__setitem__))
                await transaction.run(writes(StateRow(SCOPE, name, pack(page[name])) for name in page))

        await self._lease.retrying(attempt)
