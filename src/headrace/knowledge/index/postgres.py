"""A cluster's index: GIN finds passages by their terms, and pgvector's HNSW by their meaning."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import Labels
from headrace.knowledge.index.base import Index, Shared, Transaction, inserts
from headrace.knowledge.index.vectors import code_bits, code_of
from headrace.store.database import Statement
from headrace.store.postgres import Postgres

_LOCK_SPACE = 0x6B6E6F77


class PostgresIndex(Index):
    database: Postgres
    _among = "(SELECT unnest(?::bigint[]))"

    async def create(self, collection: str, dimensions: int, baseline: float) -> None:
        try:
            async with self._locking("vector") as transaction:
                await transaction.fetch("CREATE EXTENSION IF NOT EXISTS vector")
        except HeadraceError as error:
            remedy = "Install pgvector 0.8 or later, and run as a superuser: CREATE EXTENSION vector"
            raise HeadraceError(error.code, f"Knowledge needs pgvector. {error.message} {remedy}") from None
        await super().create(collection, dimensions, baseline)

    async def candidates(
        self, weights: dict[int, float], vector: bytes, filter: Labels, count: int
    ) -> set[int]:
        t, (condition, values) = self.id, self._passes(filter)
        # HNSW would apply a filter to what it has found. Adding 0 makes the planner filter first.
        distance = "(code <~> ?) + 0" if filter else "code <~> ?"
        sql = f"""
            (SELECT id FROM unnest(?::int[], ?::float[]) AS query (term, weight)
             JOIN {t}_words ON terms @> ARRAY[term] WHERE {condition}
             GROUP BY id ORDER BY sum(weight) DESC, id LIMIT {count})
            UNION (SELECT id FROM {t}_codes WHERE {condition} ORDER BY {distance} LIMIT {count})
        """
        async with self.database.transaction() as transaction:
            await transaction.fetch(
                "SELECT set_config('hnsw.ef_search', ?, true), set_config('jit', 'off', true),"
                " set_config('hnsw.iterative_scan', 'relaxed_order', true)",
                (str(count),),
            )
            parameters = (list(weights), list(weights.values()), *values, *values, code_of(vector))
            return {id for (id,) in await transaction.fetch(sql, parameters)}

    def _writing(self) -> AbstractAsyncContextManager[Transaction]:
        return self._locking(self.id)

    @asynccontextmanager
    async def _locking(self, name: str) -> AsyncIterator[Transaction]:
        async with self._writer, self.database.transaction() as transaction:
            await transaction.fetch("SET LOCAL idle_in_transaction_session_timeout = '60s'")
            await transaction.fetch("SELECT pg_advisory_xact_lock(?, hashtext(?))", (_LOCK_SPACE, name))
            yield transaction

    def _search_tables(self, dimensions: int) -> list[str]:
        t, columns = self.id, "id BIGINT PRIMARY KEY, document BIGINT NOT NULL"
        return [
            f"CREATE TABLE IF NOT EXISTS {t}_codes ({columns}, code BIT({code_bits(dimensions)}) NOT NULL)",
            f"CREATE INDEX IF NOT EXISTS {t}_codes_by_code ON {t}_codes USING hnsw (code bit_hamming_ops)",
            f"CREATE INDEX IF NOT EXISTS {t}_codes_by_document ON {t}_codes (document)",
            f"CREATE TABLE IF NOT EXISTS {t}_words ({columns}, terms INTEGER[] NOT NULL)",
            # Each search reads the whole list of pending entries, so keep it short.
            f"CREATE INDEX IF NOT EXISTS {t}_words_by_term ON {t}_words USING gin (terms)"
            " WITH (gin_pending_list_limit = 256)",
            f"CREATE INDEX IF NOT EXISTS {t}_words_by_document ON {t}_words (document)",
        ]

    def _share(self, removed_documents: list[int], added: list[Shared]) -> list[Statement]:
        t = self.id
        return [
            *(
                (f"DELETE FROM {t}_{table} WHERE document = ANY(?)", (removed_documents,))
                for table in ("words", "codes")
            ),
            *inserts(f"{t}_codes", [(each.id, each.document, code_of(each.vector)) for each in added]),
            *inserts(f"{t}_words", [(each.id, each.document, each.terms) for each in added]),
        ]

    def _list(self, numbers: Sequence[int]) -> Sequence[int]:
        return numbers
