"""One collection's index, in SQL that both databases understand. A subclass adds how candidates are found.

A customer's passages are only rows in `passages`. They are never among the shared words, codes or counts, so
they cannot affect another customer's search, and deleting the rows leaves no trace.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractAsyncContextManager
from itertools import chain, count
from pathlib import PurePosixPath
from typing import Any, NamedTuple, Protocol

import numpy as np

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import Content, Key, Labels, Owner, as_labels
from headrace.knowledge.index.catalog import IndexRow, drop
from headrace.store.database import Database, Statement

_SCHEMA = """
    CREATE TABLE IF NOT EXISTS {t}_documents (
        id {id}, origin TEXT NOT NULL, source TEXT NOT NULL, customer TEXT NOT NULL, is_verified {integer} NOT NULL,
        version TEXT NOT NULL, digest {integer} NOT NULL, title TEXT NOT NULL, passages {integer} NOT NULL,
        error TEXT, UNIQUE (customer, is_verified, source, origin)
    );
    CREATE TABLE IF NOT EXISTS {t}_labels (document {integer} NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL);
    CREATE INDEX IF NOT EXISTS {t}_labels_by_value ON {t}_labels (name, value, document);
    CREATE INDEX IF NOT EXISTS {t}_labels_by_document ON {t}_labels (document);
    CREATE TABLE IF NOT EXISTS {t}_passages (
        id {id}, document {integer} NOT NULL, digest {integer} NOT NULL, page {integer}, vector {blob} NOT NULL,
        terms {blob} NOT NULL, text TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS {t}_passages_by_document ON {t}_passages (document);
    CREATE INDEX IF NOT EXISTS {t}_passages_by_digest ON {t}_passages (digest);
    CREATE TABLE IF NOT EXISTS {t}_counts (id {id}, passages {integer} NOT NULL)
"""
_ROWS_PER_STATEMENT = 256
_HAS_KEY = "origin = ? AND source = ? AND customer = ? AND is_verified = ?"


class Transaction(Protocol):
    async def fetch(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]: ...

    async def run(self, statements: Sequence[Statement]) -> None: ...


class Indexed(NamedTuple):
    version: str
    digest: int
    error: str | None


class Embedded(NamedTuple):
    """A document that is ready to be written. It has a digest and a vector for each piece."""

    key: Key
    version: str
    digest: int
    content: Content
    digests: list[int]
    vectors: list[bytes]


class Shared(NamedTuple):
    """A passage that everyone may find."""

    id: int
    document: int
    vector: bytes
    terms: list[int]
    """Each term once."""


class Candidate(NamedTuple):
    id: int
    vector: bytes
    terms: bytes


class Index(ABC):
    def __init__(self, database: Database, id: str) -> None:
        self.database, self.id = database, id
        self._writer = asyncio.Lock()

    @abstractmethod
    async def candidates(
        self, weights: dict[int, float], vector: bytes, filter: Labels, count: int
    ) -> set[int]:
        """Of the shared passages that pass the filter: those with the most weight in terms, and the nearest."""

    @abstractmethod
    def _writing(self) -> AbstractAsyncContextManager[Transaction]:
        """A transaction that excludes all other writers. It must read before it writes."""

    @abstractmethod
    def _search_tables(self, dimensions: int) -> list[str]: ...

    @abstractmethod
    def _share(self, removed_documents: list[int], added: list[Shared]) -> list[Statement]:
        """The changes to the search tables. They run before the removed passages are deleted."""

    async def create(self, collection: str, dimensions: int, baseline: float) -> None:
        tables = [
            *_SCHEMA.format(t=self.id, **self.database.types).split(";"),
            *self._search_tables(dimensions),
        ]
        listing = "INSERT INTO knowledge_indexes VALUES (?, ?, ?, ?, 0, 0, 1) ON CONFLICT DO NOTHING"
        async with self._writing() as transaction:
            await transaction.run(
                [*((sql, ()) for sql in tables), (listing, (self.id, collection, dimensions, baseline))]
            )

    async def clear(self) -> None:
        async with self._writer:
            await drop(self.database, self.id)

    async def row(self, reader: Transaction | None = None) -> IndexRow | None:
        """None until the index is created."""
        sql = f"SELECT {', '.join(IndexRow._fields)} FROM knowledge_indexes WHERE id = ?"
        return next((IndexRow(*row) for row in await (reader or self.database).fetch(sql, (self.id,))), None)

    async def indexed(self, origin: str, only: Key | None = None) -> dict[Key, Indexed]:
        where, values = (_HAS_KEY, only) if only else ("origin = ?", (origin,))
        rows = await self.read(
            f"SELECT {', '.join(Key._fields + Indexed._fields)} FROM {{t}}_documents WHERE {where}", values
        )
        return {Key(*row[:4]): Indexed(*row[4:]) for row in rows}

    async def origins(self) -> list[str]:
        return [origin for (origin,) in await self.read("SELECT DISTINCT origin FROM {t}_documents")]

    async def vectors(self, digests: Sequence[int]) -> dict[int, bytes]:
        """The vectors that the index has for these texts."""
        first = f"SELECT MIN(id) FROM {{t}}_passages WHERE digest IN {self._among} GROUP BY digest"
        sql = f"SELECT digest, vector FROM {{t}}_passages WHERE id IN ({first})"
        return dict(await self.read(sql, (self._list(digests),)))

    async def counts(self, terms: Sequence[int]) -> dict[int, int]:
        """In how many shared passages each term occurs."""
        sql = f"SELECT id, passages FROM {self.id}_counts WHERE id IN {self._among}"
        return dict(await self.database.fetch(sql, (self._list(terms),)))

    async def shared(self, ids: Sequence[int]) -> list[Candidate]:
        sql = f"SELECT id, vector, terms FROM {{t}}_passages WHERE id IN {self._among} ORDER BY id"
        return [Candidate(*row) for row in await self.read(sql, (self._list(ids),))]

    async def owned(self, owner: Owner, filter: Labels) -> list[Candidate]:
        condition, values = self._passes(filter, "id")
        theirs = f"SELECT id FROM {{t}}_documents WHERE customer = ? AND is_verified = ? AND {condition}"
        sql = f"SELECT id, vector, terms FROM {{t}}_passages WHERE document IN ({theirs}) ORDER BY id"
        return [Candidate(*row) for row in await self.read(sql, (*owner, *values))]

    async def passages(self, ids: Sequence[int]) -> dict[int, tuple[str, str, str, int | None]]:
        """The text, source, title and page of each."""
        sql = f"""
            SELECT p.id, text, source, title, page FROM {self.id}_passages p
            JOIN {self.id}_documents d ON d.id = p.document WHERE p.id IN {self._among}
        """
        return {row[0]: row[1:] for row in await self.database.fetch(sql, (self._list(ids),))}

    async def read(self, sql: str, parameters: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Run a query off the event loop. `{t}` stands for the start of the tables' names."""
        return await self.database.fetch(sql.replace("{t}", self.id), parameters, slow=True)

    async def set_versions(self, versions: dict[Key, str]) -> None:
        sql = f"UPDATE {self.id}_documents SET version = ? WHERE {_HAS_KEY}"
        async with self._writing() as transaction:
            await transaction.run([(sql, (version, *key)) for key, version in versions.items()])

    async def write(self, documents: Sequence[Embedded], removed: Sequence[Key] = ()) -> None:
        """Replace and remove whole documents, in one transaction."""
        t = self.id
        async with self._writing() as transaction:
            if (row := await self.row(transaction)) is None:
                raise HeadraceError("conflict", "The index is being built again.", transient=True)
            old: list[int] = []
            for keys in _batches([*(each.key for each in documents), *removed]):
                sql = f"SELECT id FROM {t}_documents WHERE " + " OR ".join([f"({_HAS_KEY})"] * len(keys))
                old += [id for (id,) in await transaction.fetch(sql, list(chain(*keys)))]
            shared = f"SELECT id FROM {t}_documents WHERE customer = '' AND id IN {self._among}"
            old_terms = await transaction.fetch(
                f"SELECT terms FROM {t}_passages WHERE document IN ({shared})", (self._list(old),)
            )
            await transaction.run(
                await asyncio.to_thread(self._changes, row, documents, old, [terms for (terms,) in old_terms])
            )

    def _changes(
        self, row: IndexRow, documents: Sequence[Embedded], old: list[int], old_terms: list[bytes]
    ) -> list[Statement]:
        t, ids = self.id, count(row.next_id)
        rows: dict[str, list[tuple[Any, ...]]] = {"documents": [], "labels": [], "passages": []}
        shared, term_bytes = [], -sum(map(len, old_terms))
        for key, version, digest, content, digests, vectors in documents:
            document, title = next(ids), content.title or PurePosixPath(key.source).stem or key.source
            rows["documents"].append((document, *key, version, digest, title, len(vectors), content.error))
            rows["labels"] += [(document, *label) for label in _labels(key.source, content.labels)]
            for piece, text_digest, vector in zip(content.pieces, digests, vectors, strict=True):
                id = next(ids)
                rows["passages"].append(
                    (id, document, text_digest, piece.page, vector, piece.terms, piece.text)
                )
                if not key.customer:
                    shared.append(Shared(id, document, vector, _distinct(piece.terms)))
                    term_bytes += len(piece.terms)
        totals = "UPDATE knowledge_indexes SET passages = passages + ?, terms = terms + ?, next_id = ? WHERE id = ?"
        columns = {"passages": "document", "labels": "document", "documents": "id"}
        return [
            *self._share(old, shared),
            *(
                (f"DELETE FROM {t}_{table} WHERE {columns[table]} IN {self._among}", (self._list(old),))
                for table in columns
            ),
            *chain.from_iterable(inserts(f"{t}_{table}", values) for table, values in rows.items()),
            *self._count([each.terms for each in shared], list(map(_distinct, old_terms))),
            (totals, (len(shared) - len(old_terms), term_bytes // 4, next(ids), t)),
        ]

    def _count(self, added: list[list[int]], removed: list[list[int]]) -> Iterator[Statement]:
        table = f"{self.id}_counts"
        add = f"ON CONFLICT (id) DO UPDATE SET passages = {table}.passages + excluded.passages"
        for passages, sign in ((added, 1), (removed, -1)):
            terms, counts = np.unique(
                np.fromiter(chain.from_iterable(passages), np.int64), return_counts=True
            )
            yield from inserts(table, np.column_stack([terms, sign * counts]).tolist(), add)
        yield f"DELETE FROM {table} WHERE passages = 0 AND id IN {self._among}", (self._list(terms.tolist()),)

    def _passes(self, filter: Labels, document: str = "document") -> Statement:
        """The condition that a document has one of the wanted values for each name."""
        conditions, values = ["TRUE"], []
        for name, wanted in filter.items():
            places = ", ".join("?" * len(wanted)) or "NULL"
            labelled = f"SELECT document FROM {self.id}_labels WHERE name = ? AND value IN ({places})"
            conditions.append(f"{document} IN ({labelled})")
            values += [name, *wanted]
        return " AND ".join(conditions), values

    _among: str
    """A subquery that gives the integers in one parameter, which `_list` makes."""

    @abstractmethod
    def _list(self, numbers: Sequence[int]) -> object: ...


def inserts(table: str, rows: Sequence[Sequence[Any]], ending: str = "") -> Iterator[Statement]:
    for batch in _batches(rows):
        values = ", ".join([f"({', '.join('?' * len(batch[0]))})"] * len(batch))
        yield f"INSERT INTO {table} VALUES {values} {ending}", list(chain.from_iterable(batch))


def _batches(rows: Sequence[Sequence[Any]]) -> Iterator[Sequence[Sequence[Any]]]:
    return (rows[start : start + _ROWS_PER_STATEMENT] for start in range(0, len(rows), _ROWS_PER_STATEMENT))


def _distinct(terms: bytes) -> list[int]:
    return list(set(memoryview(terms).cast("i")))


def _labels(source: str, metadata: Labels) -> Iterator[tuple[str, str]]:
    parts = source.split("/")
    place = {"source": source, "folder": ["/".join(parts[:end]) for end in range(1, len(parts))]}
    return ((name, value) for name, values in (metadata | as_labels(place)).items() for value in values)
