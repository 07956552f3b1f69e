"""The embedded index: FTS5 finds passages by their terms, and a scan of the codes in memory by their meaning."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import numpy as np

from headrace.common.values import to_json
from headrace.knowledge.content import Labels
from headrace.knowledge.index.base import Index, Shared, Transaction, inserts
from headrace.knowledge.index.vectors import Codes, Ids, code_of
from headrace.store.database import Database, Statement

_CODES_PER_READ = 50_000
_CACHED_TERMS = 500
"""A search reads at most 20,000 ids, so these take at most 80 MB, and usually about 1."""


class _Deferred:
    """Collects a transaction's writes, so that the database's thread makes them in one go."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.statements: list[Statement] = []

    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        return await self._database.fetch(sql, parameters, slow=True)

    async def run(self, statements: Sequence[Statement]) -> None:
        self.statements += statements


class SqliteIndex(Index):
    """Only the process that has locked the data folder writes to it."""

    _among = "(SELECT value FROM json_each(?))"

    def __init__(self, database: Database, id: str) -> None:
        super().__init__(database, id)
        self._loading = asyncio.Lock()
        self._codes: Codes | None = None
        self._postings: dict[int, Ids] = {}
        """The passages that have each term, least recently used first. It is as old as `_codes`, or newer."""
        self._removing: list[int] = []
        self._unseen: list[list[int]] = [[]]
        """For each commit that `_codes` does not show yet, the documents that it removed."""

    async def clear(self) -> None:
        async with self._loading:
            await super().clear()
            self._codes, self._unseen = None, [[]]

    async def candidates(
        self, weights: dict[int, float], vector: bytes, filter: Labels, count: int
    ) -> set[int]:
        codes = await self._current_codes(len(vector))
        allowed = None
        if filter:
            condition, values = self._passes(filter, "id")
            [(allowed,)] = await self.read(
                f"SELECT group_concat(id) FROM {{t}}_documents WHERE {condition}", values
            )
        postings = await self._postings_of(list(weights))

        def choose() -> set[int]:
            among = codes.of_documents(_ids(allowed)) if filter else codes
            lists = [(postings[term], weight) for term, weight in weights.items()]
            best = _heaviest(lists, among.ids if filter else None, count)
            return {*best.tolist(), *among.nearest(code_of(vector), count).tolist()}

        return await asyncio.to_thread(choose)

    @asynccontextmanager
    async def _writing(self) -> AsyncIterator[Transaction]:
        async with self._writer:
            self._removing = []
            yield (transaction := _Deferred(self.database))
            commit = asyncio.ensure_future(self.database.transact(transaction.statements))
            try:
                await asyncio.shield(commit)
            finally:
                await asyncio.wait([commit])  # The thread commits even if the caller is cancelled.
                if not commit.exception():
                    self._unseen.append(self._removing)

    def _search_tables(self, dimensions: int) -> list[str]:
        t, only_ids = self.id, "content='', contentless_delete=1, detail=none, tokenize=ascii"
        return [
            f"CREATE TABLE IF NOT EXISTS {t}_codes (id INTEGER PRIMARY KEY, document INTEGER, code BLOB)",
            f"CREATE VIRTUAL TABLE IF NOT EXISTS {t}_words USING fts5 (terms, {only_ids})",
        ]

    def _share(self, removed_documents: list[int], added: list[Shared]) -> list[Statement]:
        t, self._removing = self.id, removed_documents
        removed = f"SELECT id FROM {t}_codes JOIN {t}_passages p USING (id) WHERE p.document IN {self._among}"
        documents = (self._list(removed_documents),)
        words = [(each.id, "%x " * len(each.terms) % tuple(each.terms)) for each in added]
        return [
            *(
                (f"DELETE FROM {t}_{table} WHERE rowid IN ({removed})", documents)
                for table in ("words", "codes")
            ),
            *inserts(f"{t}_codes", [(each.id, each.document, code_of(each.vector)) for each in added]),
            *inserts(f"{t}_words (rowid, terms)", words),
        ]

    def _list(self, numbers: Sequence[int]) -> str:
        return to_json(numbers).decode()

    async def _current_codes(self, dimensions: int) -> Codes:
        async with self._loading:
            codes = self._codes or Codes.of(_ids(None), _ids(None), b"", dimensions)
            if seen := len(self._unseen):
                removed = np.array([id for change in self._unseen for id in change], np.int64)
                later = await self._codes_after(int(codes.ids.max(initial=0)), dimensions)
                self._codes = codes = await asyncio.to_thread(
                    lambda: codes.of_documents(removed, invert=True).plus(later)
                )
                self._postings = {}
                del self._unseen[:seen]
            return codes

    async def _postings_of(self, terms: list[int]) -> dict[int, Ids]:
        """Common words cost the most to read, and also recur the most."""
        cache = self._postings  # What is read across a commit must not get into the next cache.
        found = {term: cache.pop(term) for term in terms if term in cache}
        if missing := [term for term in terms if term not in found]:
            sql = "SELECT value, (SELECT group_concat(rowid) FROM {t}_words(format('%x', value))) FROM json_each(?)"
            found |= {term: _ids(ids) for term, ids in await self.read(sql, (self._list(missing),))}
        cache |= found
        while len(cache) > _CACHED_TERMS:
            del cache[next(iter(cache))]
        return found

    async def _codes_after(self, id: int, dimensions: int) -> list[Codes]:
        """Each read gives one row, because fetching many would take the GIL for each."""
        sql = f"""
            SELECT group_concat(id), group_concat(document), unhex(group_concat(hex(code), ''))
            FROM (SELECT * FROM {{t}}_codes WHERE id > ? ORDER BY id LIMIT {_CODES_PER_READ})
        """
        found = []
        while (row := (await self.read(sql, (id,)))[0])[0]:
            found.append(Codes.of(_ids(row[0]), _ids(row[1]), row[2], dimensions))
            id = int(found[-1].ids[-1])
        return found


def _ids(joined: str | None) -> Ids:
    return np.fromstring(joined or "", np.int64, sep=",")


def _heaviest(postings: list[tuple[Ids, float]], allowed: Ids | None, count: int) -> Ids:
    """The passages whose terms weigh the most."""
    if not postings:
        return _ids(None)
    ids, places = np.unique(np.concatenate([ids for ids, _ in postings]), return_inverse=True)
    sums = np.bincount(places, np.concatenate([np.full(len(ids), weight) for ids, weight in postings]))
    if allowed is not None:
        is_allowed = np.isin(ids, allowed)
        ids, sums = ids[is_allowed], sums[is_allowed]
    return ids[np.argpartition(-sums, count)[:count]] if len(ids) > count else ids
