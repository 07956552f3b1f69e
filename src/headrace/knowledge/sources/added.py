"""The documents that were uploaded, or added by a flow."""

from collections.abc import AsyncGenerator, Mapping

from headrace.common.values import unpack
from headrace.knowledge.content import ADDED, Content, Entry, Key, as_labels
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.types import Progress
from headrace.store.database import Database
from headrace.store.knowledge import DocumentRow
from headrace.store.sql import select, writes

_HAS_KEY = "customer = ? AND is_verified = ? AND collection = ? AND source = ?"


class Added:
    origin = ADDED

    def __init__(self, database: Database, collection: str) -> None:
        self._database, self._collection = database, collection

    async def entries(
        self, versions: Mapping[Key, str], reader: ReaderProcess, progress: Progress
    ) -> AsyncGenerator[Entry, None]:
        sql = "SELECT source, customer, is_verified, version FROM documents WHERE collection = ?"
        rows = await self._database.fetch(sql, (self._collection,), slow=True)
        progress["total"] += len(rows)
        for *fields, version in rows:
            if versions.get(key := Key(ADDED, *fields)) == version:
                yield Entry(key, version, None)
            elif entry := await self.entry(key, reader):
                yield entry

    async def entry(self, key: Key, reader: ReaderProcess) -> Entry | None:
        rows = await select(self._database, DocumentRow, _HAS_KEY, self._row_key(key))
        return Entry(key, rows[0].version, await read_row(rows[0], reader)) if rows else None

    async def version(self, key: Key) -> str | None:
        rows = await self._database.fetch(
            f"SELECT version FROM documents WHERE {_HAS_KEY}", self._row_key(key)
        )
        return rows[0][0] if rows else None

    async def put(self, row: DocumentRow) -> None:
        await self._database.transact(writes([row]))

    async def delete(self, key: Key) -> None:
        await self._database.transact(writes((), [(DocumentRow, self._row_key(key))]))

    def _row_key(self, key: Key) -> tuple[str, int, str, str]:
        return key.customer, key.is_verified, self._collection, key.source


async def read_row(row: DocumentRow, reader: ReaderProcess) -> Content:
    data = unpack(row.content)
    # The mark tells the reader the encoding, whatever the text says of itself.
    data = data.encode("utf-8-sig") if isinstance(data, str) else data
    content = await reader.read(data, row.format, row.source, row.title)
    content.labels |= as_labels(unpack(row.metadata))
    return content
