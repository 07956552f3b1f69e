"""`Customers`: show, export or erase everything that is stored about one customer."""

import asyncio
from contextlib import suppress
from typing import Any, cast

from typing_extensions import TypedDict

from headrace.common.errors import HeadraceError
from headrace.common.messages import Message
from headrace.common.values import pack, unpack
from headrace.engine import ids, operator, trace
from headrace.engine.backend import Backend
from headrace.engine.conversation import Conversation
from headrace.engine.log import StoredRun
from headrace.engine.trace_types import ConversationSummary, RunSummary, RunTrace, allows_extra_fields
from headrace.flow.graph import reach
from headrace.knowledge.index import catalog
from headrace.operations import customer_queries, databases, erasure
from headrace.project.data_folder import DataFolder
from headrace.store import chat_queries, listings
from headrace.store.chats import ChatMessageRow
from headrace.store.database import Database
from headrace.store.rows import ConversationKey, ConversationRow, LogRow, RunRow, StateRow, TurnRow
from headrace.store.sql import select, writes
from headrace.store.tables import TABLES, Row, Table

_LATEST_RUNS = 20
_SECONDS_TO_END = 60


class CustomerDetail(customer_queries.CustomerSummary):
    sessions: list[ConversationSummary]
    latestRuns: list[RunSummary]


class Transcript(ConversationSummary):
    memory: dict[str, Any]
    messages: list[Message]


@allows_extra_fields
class CustomerExport(TypedDict):
    """Each further field is named after a table, and lists the customer's rows in it."""

    id: str
    runs: list[RunTrace]
    conversations: list[Transcript]


class ErasureReport(TypedDict):
    id: str
    runs: int
    conversations: int
    cancelled: int
    """How many of the runs were unfinished."""


class Customers:
    def __init__(self, engine: Backend, database: Database, folder: DataFolder) -> None:
        self._engine = engine
        self._database = database
        self._folder = folder

    async def show(self, customer: str) -> CustomerDetail:
        summary = await customer_queries.summary(self._database, customer)
        if not summary["lastSeenAt"]:
            raise ids.not_found(customer, "customer")
        runs = await listings.runs(self._database, _LATEST_RUNS, customer=customer)
        sessions = [
            trace.conversation(row, self._engine.graph) for row in await self._conversations(customer)
        ]
        return {**summary, "sessions": sessions, "latestRuns": list(map(trace.summary, runs))}

    async def export(self, customer: str) -> CustomerExport:
        """Their runs with every step, their conversations with every message, and their rows in each other table."""
        database, store = self._database, self._engine.store
        conversations = await erasure.conversations_of_customer(database, customer)
        export: dict[str, Any] = {
            "runs": [],
            "conversations": [await self.transcript(row) for row in conversations],
        }
        for run_id in await erasure.runs_of_customer(database, customer):
            export["runs"].append(trace.trace(await StoredRun.load(store, run_id)))
            await asyncio.sleep(0)  # Let other work go on meanwhile.
        for alias in await erasure.aliases(database, customer):
            for row_type, table in TABLES.items():
                if table.customer and row_type not in (RunRow, LogRow, ConversationRow):
                    export.setdefault(table.name, []).extend(await self._rows(row_type, table, alias))
            export["chat_messages"] += await self._messages_about(alias)
        if not any(export.values()):
            raise ids.not_found(customer, "customer")
        return cast(CustomerExport, {"id": customer, **export})

    async def erase(self, customer: str) -> ErasureReport:
        """Their unfinished runs are cancelled. What prevents a repeat stays, as does who decided each approval."""
        database = self._database
        runs = await erasure.runs_of_customer(database, customer)
        cancelled = await self._cancel(runs)
        conversations = await erasure.conversations_of_customer(database, customer)
        for row in conversations:
            await operator.clear(self._engine, *row.key)
        if await erasure.state_of(database, aliases := await erasure.aliases(database, customer)):
            await operator.erase_state(self._engine, aliases)
        erased = StateRow(erasure.SCOPE, self._engine.digest(customer), pack(self._engine.clock.now()))
        await database.transact(writes([erased]))
        await erasure.erase_customer(database, customer, runs)
        await catalog.erase_customer(database, self._folder.path, aliases)
        await self._erase_leftovers({row.customer for row in conversations})
        await database.purge()
        for path in self._folder.other_databases():
            async with databases.open_sqlite(path) as other:
                await erasure.erase_where_nothing_runs(other, customer)
                await other.purge()
        if await erasure.runs_of_customer(database, customer):
            raise HeadraceError("conflict", "The customer has just started another run. Erase them again.")
        return {
            "id": customer,
            "runs": len(runs),
            "conversations": len(conversations),
            "cancelled": cancelled,
        }

    async def clear(self, keys: list[ConversationKey]) -> None:
        """Erase conversations, and the runs that hold their words."""
        database, runs = self._database, set[int]()
        for key in keys:
            runs.update(await erasure.runs_of_conversation(database, key, self._flows_leading_to(key.flow)))
        if unfinished := await erasure.open_runs(database, runs):
            message = f"The session has an unfinished run, {ids.show(min(unfinished))}. Cancel that first."
            raise HeadraceError("conflict", message)
        await erasure.erase_runs(
            database, sorted(runs)
        )  # First, so that a second try still finds the session.
        for key in keys:
            await database.transact(chat_queries.removal_of(key.id, key.customer))
            await operator.clear(self._engine, *key)
        await self._erase_leftovers({key.customer for key in keys})
        await database.purge()

    async def transcript(self, row: ConversationRow) -> Transcript:
        conversation = Conversation(self._engine, row.key)
        await conversation.load()
        await conversation.load_turns()
        summary = trace.conversation(row, self._engine.graph)
        return {**summary, "memory": conversation.memory, "messages": conversation.messages}

    async def _cancel(self, runs: list[int]) -> int:
        unfinished = await erasure.open_runs(self._database, runs)
        for run_id, status in unfinished.items():
            if status == "uncertain":
                message = f"An action of their run {ids.show(run_id)} may have happened. Resolve or cancel that first."
                raise HeadraceError("conflict", message)
        for run_id in reversed(unfinished):  # Newest first, so that none gets its turn and starts.
            with suppress(HeadraceError):  # It may have ended meanwhile.
                await operator.cancel(self._engine, run_id)
        for run_id in unfinished:
            if not (await self._engine.result(run_id, lambda run: run.has_ended, _SECONDS_TO_END)).has_ended:
                message = (
                    f"Their run {ids.show(run_id)} is still finishing an action. Erase them again later."
                )
                raise HeadraceError("conflict", message)
        return len(unfinished)

    async def _erase_leftovers(self, owners: set[str]) -> None:
        """Results and approvals whose runs are gone, of those who have no conversation left."""
        for owner in owners:
            if not await self._conversations(owner):
                await erasure.erase_what_outlived_its_run(self._database, owner)

    async def _conversations(self, customer: str) -> list[ConversationRow]:
        return await select(
            self._database, ConversationRow, "customer = ? ORDER BY updated DESC", (customer,)
        )

    async def _rows(self, row_type: type[Row], table: Table, customer: str) -> list[dict[str, Any]]:
        """Of the turns, only those in histories that are not their own, which no transcript has shown."""
        where = "author = ? AND kind = 'history'" if row_type is TurnRow else f"{table.customer[0]} = ?"
        rows = await select(self._database, row_type, where, (customer,))
        if table.run and table.expires_with_run:
            where = f"{table.run} IN (SELECT id FROM runs WHERE customer = ?)"
            rows += await select(self._database, row_type, where, (customer,))
        return [_readable(table, row) for row in dict.fromkeys(rows)]

    async def _messages_about(self, customer: str) -> list[dict[str, Any]]:
        """What their runs sent to others, such as staff. Who got it is another person's data."""
        rows = await select(self._database, ChatMessageRow, "about = ?", (customer,))
        recipient = dict.fromkeys(("chat", "customer", "address"))
        return [_readable(TABLES[ChatMessageRow], row) | recipient for row in rows]

    def _flows_leading_to(self, identity: str) -> set[str]:
        nodes = [node for node in self._engine.graph.nodes.values() if node.flow.identity == identity]
        return {identity, *(node.flow.identity for node in reach(nodes, lambda node: node.sources))}


def _readable(table: Table, row: Row) -> dict[str, Any]:
    fields = dict(zip(table.columns, row, strict=True))
    fields |= {name: unpack(fields[name]) for name in table.packed if fields[name] is not None}
    return fields | {
        name: ids.show(fields[name])
        for name in ("id", table.run or "run")
        if name and isinstance(fields.get(name), int)
    }
