"""`Knowledge`: a project's collections, as nodes, the API and the commands use them."""

import asyncio
import hashlib
import logging
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from headrace.common import limits
from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.extras import require_extra
from headrace.common.tasks import Tasks
from headrace.common.values import pack
from headrace.config.knowledge import FOLDER, CollectionSettings, declared_collections
from headrace.engine.backend import Backend
from headrace.integrations.http.service import http
from headrace.knowledge.content import ADDED, EVERYONE, Entry, Key, Owner, as_labels
from headrace.knowledge.copies import copy_documents, copy_index
from headrace.knowledge.embeddings import Embedders
from headrace.knowledge.index import FILE, catalog
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.sources.added import Added, read_row
from headrace.knowledge.sources.folder import Folder
from headrace.knowledge.types import Findings, SyncReport
from headrace.store.database import Database
from headrace.store.knowledge import DocumentRow
from headrace.store.sql import SqlStore
from headrace.store.sqlite import Sqlite

if TYPE_CHECKING:
    from headrace.knowledge.collection import Collection
    from headrace.knowledge.index.base import Index
    from headrace.knowledge.sources import Source

log = logging.getLogger("headrace")
_LIBRARIES = ("numpy", "onnxruntime", "tokenizers", "Stemmer", "semantic_text_splitter", "selectolax")
_FIRST_SYNC_SECONDS = 10
"""For this long after a server starts, searches wait for its first sync. Later they use what is indexed."""


class Knowledge:
    """Use it as `engine.service(Knowledge)`."""

    def __init__(self, engine: Backend) -> None:
        self._engine = engine
        self._database = cast(SqlStore, engine.store).database
        self._is_cluster = not isinstance(self._database, Sqlite)
        self._embedders = engine.service(Embedders)
        if any(each.sites for each in engine.settings.knowledge.values()):
            engine.service(http)  # Services close in reverse order, and a crawl must end before its client.
        self._file: Sqlite | None = None
        self._collections: dict[str, Collection] = {}
        self._first_syncs: dict[str, asyncio.Task[Any]] = {}
        self._reader, self._opening, self._tasks = ReaderProcess(), asyncio.Lock(), Tasks()
        self._is_serving = False

    async def names(self) -> list[str]:
        stored = await self._database.fetch("SELECT DISTINCT collection FROM documents", slow=True)
        return sorted({*self._declared(), *(name for (name,) in stored)})

    def settings(self, name: str) -> CollectionSettings:
        return self._engine.settings.knowledge.get(name) or CollectionSettings()

    def model(self, name: str) -> str:
        return self._embedders.name(self.settings(name).embeddings)

    async def collection(self, name: str, *, may_be_new: bool = False) -> "Collection":
        if name not in self._collections:
            if not may_be_new and name not in (names := await self.names()):
                remedy = did_you_mean(name, names) or f" Put its documents in {FOLDER}/{name}/."
                raise HeadraceError("not_found", f'There is no collection "{name}".{remedy}')
            async with self._opening:
                self._collections[name] = self._collections.get(name) or await self._open(name)
            if self._is_serving and name not in self._first_syncs:
                self._watch(self._collections[name])
        return self._collections[name]

    async def serve(self) -> None:
        """Keep every collection up to date from now on, in the background."""
        self._is_serving = True
        if not self._is_cluster:  # Another machine may have the folder.
            await self._drop_unused_indexes()
        for name in await self.names():
            try:
                await self.collection(name)
            except HeadraceError as error:
                log.error('Knowledge "%s": %s', name, error.message)

    async def load_model(self, name: str) -> None:
        """Load a local model before the first search needs it."""
        if self._embedders.is_local(setting := self.settings(name).embeddings):
            await self._embedders.get(setting).embed([""])

    async def search(
        self, name: str, query: str, limit: int, filter: Mapping[str, Any], owner: Owner = EVERYONE
    ) -> Findings:
        may_be_new = name in self._collections or name in self._declared(self._engine.graph.nodes.values())
        collection = await self.collection(name, may_be_new=may_be_new)
        if name not in self._first_syncs and not self._is_cluster:
            if self._engine.is_serving and not self._engine.is_offline:
                self._watch(collection)  # Its folder was made after the start.
            else:
                self._first_syncs[name] = self._tasks.spawn(self._sync_for_one_use(collection))
        if (first_sync := self._first_syncs.get(name)) and not first_sync.done():
            await asyncio.wait([first_sync])
        return await collection.search(query[: limits.QUERY_LENGTH], limit, as_labels(filter), owner)

    async def sync(self, name: str, *, rebuild: bool = False) -> SyncReport:
        collection = await self.collection(name)
        if rebuild:
            await collection.embedder.embed([name])  # If the model is down, the old index must stay.
            await collection.index.clear()
        return await collection.sync(collection.sources, retries_unreadable=True)

    async def add(
        self,
        name: str,
        source: str,
        content: str | bytes,
        format: str,
        *,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        owner: Owner = EVERYONE,
        patience: float | None = None,
    ) -> int:
        """Store a document in place of any with the same source and owner, and return its number of passages.

        It can be found when this returns, unless indexing it takes longer than `patience`.
        """
        if not 0 < len(source.encode()) <= limits.SOURCE_BYTES:
            raise HeadraceError(
                "bad_value", f"A document's source must have 1 to {limits.SOURCE_BYTES} bytes."
            )
        collection = await self.collection(name, may_be_new=True)
        stored = (format, title, pack(dict(metadata or {})), pack(content))
        version = (await asyncio.to_thread(hashlib.sha256, pack(stored))).hexdigest()
        row = DocumentRow(owner.customer, owner.is_verified, name, source, version, *stored)
        read = await read_row(row, self._reader)
        if read.error:
            raise HeadraceError("unreadable", f"{source} cannot be read. {read.error}")
        await collection.added.put(row)
        key = Key(ADDED, source, *owner)
        indexing = self._tasks.spawn(collection.refresh(key, Entry(key, version, read)))
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.shield(indexing), patience)
        return len(read.pieces)

    async def remove(self, name: str, key: Key) -> None:
        collection = await self.collection(name)
        await collection.added.delete(key)
        await collection.refresh(key)

    async def close(self) -> None:
        self._tasks.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self._reader.close()
        if self._file:
            await self._file.close()

    async def _drop_unused_indexes(self) -> None:
        async with self._opening:
            database = await self._index_database()
        names = await self.names()
        for id, collection in (await catalog.indexes(database)).items():
            if collection not in names:
                await catalog.drop(database, id)

    def _declared(self, nodes: Iterable[object] = ()) -> list[str]:
        return declared_collections(self._engine.root, self._engine.settings.knowledge, nodes)

    def _watch(self, collection: "Collection") -> None:
        name, folders, sites = collection.name, asyncio.Event(), asyncio.Event()
        self._tasks.spawn(collection.watch_folders(folders))
        self._tasks.spawn(collection.watch_sites(sites, self.settings(name).refresh))

        async def first_sync() -> None:
            row = await collection.index.row()
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_SYNC_SECONDS):
                    await folders.wait()
                    if row is None:
                        await sites.wait()

        self._first_syncs[name] = self._tasks.spawn(first_sync())

    async def _sync_for_one_use(self, collection: "Collection") -> None:
        """For a command or a scenario test. Sites are slow to read, so they are read only if they never were."""
        known = await collection.index.origins() if await collection.index.row() else []
        sites = (
            [] if self._engine.is_offline else [site for site in collection.sites if site.origin not in known]
        )
        await collection.sync_and_log([collection.added, *collection.folders, *sites])

    async def _open(self, name: str) -> "Collection":
        require_extra("knowledge", "Knowledge", *_LIBRARIES)
        await asyncio.to_thread(import_module, f"{__package__}.collection")  # numpy takes a moment.
        from headrace.knowledge.collection import Collection

        engine, settings, own = self._engine, self.settings(name), f"{FOLDER}/{name}"
        folders = [Folder(own, engine.root / own, may_be_missing=True, is_shared=self._is_cluster)]
        folders += [
            Folder(path, engine.root / Path(path).expanduser()) for path in settings.folders if path != own
        ]
        sites = [self._site(address, settings) for address in settings.sites]
        index, embedder = await self._index(name), self._embedders.get(settings.embeddings)
        return Collection(name, index, embedder, Added(self._database, name), folders, sites, self._reader)

    def _site(self, address: str, settings: CollectionSettings) -> "Source":
        from headrace.knowledge.sources.site import Site

        return Site(address, self._engine.service(http), settings.max_pages)

    async def _index(self, name: str) -> "Index":
        id = catalog.index_id(name, self.model(name))
        if self._is_cluster:
            from headrace.knowledge.index.postgres import PostgresIndex

            return PostgresIndex(self._database, id)
        from headrace.knowledge.index.sqlite import SqliteIndex

        return SqliteIndex(await self._index_database(), id)

    async def _index_database(self) -> Database:
        if self._is_cluster:
            return self._database
        if self._file is None:
            environment = self._engine.environment
            if environment.data != environment.project_data:
                await copy_index(environment.project_data, environment.data)
                if not self._engine.is_offline:
                    await copy_documents(environment.project_data, self._database)
            self._file = await catalog.open_file(environment.data / FILE)
        return self._file
