"""One collection: its sources, its index, and the work that keeps the two alike."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from itertools import count

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import ADDED, Entry, Key, Labels, Owner
from headrace.knowledge.embeddings import Embedder
from headrace.knowledge.index import catalog
from headrace.knowledge.index.base import Index
from headrace.knowledge.indexer import Indexer, require_same_size
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.search import search
from headrace.knowledge.sources import Source
from headrace.knowledge.sources.added import Added
from headrace.knowledge.sources.folder import Folder
from headrace.knowledge.types import Findings, Progress, SyncReport

log = logging.getLogger("headrace")
_POLL_SECONDS = 1
_FIRST_DELAY, _LONGEST_DELAY = 15, 900


class Collection:
    def __init__(
        self,
        name: str,
        index: Index,
        embedder: Embedder,
        added: Added,
        folders: Sequence[Folder],
        sites: Sequence[Source],
        reader: ReaderProcess,
    ) -> None:
        """`reader` is for single documents. Each sync has its own, so that they never wait for it."""
        self.name, self.index, self.embedder = name, index, embedder
        self.added, self.folders, self.sites = added, folders, sites
        self.progress: Progress | None = None
        self.problems: dict[str, str] = {}
        """What went wrong in the latest sync of each source."""
        self._reader = reader
        self._syncs = 0
        self._turns: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    @property
    def sources(self) -> list[Source]:
        return [self.added, *self.folders, *self.sites]

    async def search(self, query: str, limit: int, filter: Labels, owner: Owner) -> Findings:
        row = await self.index.row()
        if row is None and self.problems:
            raise HeadraceError(
                "not_indexed", f'"{self.name}" has no index. {next(iter(self.problems.values()))}'
            )
        if row is None or not query.strip():
            return {"passages": [], "rejected": []}
        vectors = await self.embedder.embed([query])
        require_same_size(vectors, row)
        return await search(self.index, row, query, vectors[0], limit, filter, owner)

    async def sync(self, sources: Sequence[Source], *, retries_unreadable: bool = False) -> SyncReport:
        """Raises HeadraceError if the model or the database fails. What is done by then stays."""
        async with self._indexing() as indexer:
            reader = ReaderProcess()
            try:
                for source in sources:
                    await self._sync(indexer, source, reader, retries_unreadable)
            finally:
                await reader.close()
            await self._remove_leftovers(indexer)
        return indexer.report

    async def refresh(self, key: Key, entry: Entry | None = None) -> None:
        """Make the index show what is stored for one added document. Pass its entry if that is at hand."""
        async with self._indexing() as indexer:
            indexer.progress["total"] += 1
            try:
                await self._refresh(indexer, key, entry)
            except HeadraceError as error:
                self.problems[ADDED] = error.message  # A server then tries again.
                raise

    async def watch_folders(self, synced: asyncio.Event) -> None:
        """Sync now, and whenever a file changes. Listing works on network drives and in containers too."""
        seen: object = None
        retry_at, delays = 0.0, _delays(_LONGEST_DELAY)
        while True:
            started = time.monotonic()
            listings = await asyncio.to_thread(lambda: [folder.listing() for folder in self.folders])
            pause = max(_POLL_SECONDS, 50 * (time.monotonic() - started))
            sources: list[Source] = [self.added] if seen is None or ADDED in self.problems else []
            sources += self.folders
            has_failed = any(source.origin in self.problems for source in sources)
            if listings != seen or (has_failed and started > retry_at):
                seen = listings
                if await self.sync_and_log(sources):
                    delays = _delays(_LONGEST_DELAY)
                retry_at = time.monotonic() + next(delays)
                synced.set()
            await asyncio.sleep(pause)

    async def watch_sites(self, synced: asyncio.Event, seconds: float) -> None:
        """Sync the sites now and then. Also the added documents, in case a worker has failed to index one."""
        while True:
            for delay in _delays(seconds):
                is_done = await self.sync_and_log([*self.sites, self.added])
                synced.set()
                if is_done:
                    break
                await asyncio.sleep(delay)
            await asyncio.sleep(seconds)

    @asynccontextmanager
    async def _indexing(self) -> AsyncIterator[Indexer]:
        """Work that overlaps shares one progress."""
        self.progress = self.progress or {"done": 0, "total": 0, "embedded": 0}
        self._syncs += 1
        try:
            yield Indexer(self.name, self.index, self.embedder, self.progress)
        finally:
            self._syncs -= 1
            self.progress = self.progress if self._syncs else None

    async def _sync(
        self, indexer: Indexer, source: Source, reader: ReaderProcess, retries_unreadable: bool
    ) -> None:
        async with self._turns[source.origin]:
            try:
                problem = await indexer.sync(source, reader, retries_unreadable=retries_unreadable)
            except Exception as error:
                # The sources after this one are not synced either, and are tried again with it.
                self.problems[source.origin] = str(error)
                raise
            finally:
                # A document may have been replaced, or its customer erased, while it was being embedded.
                for key, version, _ in list(indexer.written) if source is self.added else ():
                    if await self.added.version(key) != version:
                        await self._refresh(indexer, key, None)
        self.problems.pop(source.origin, None)
        if problem:
            self.problems[source.origin] = problem

    async def _refresh(self, indexer: Indexer, key: Key, entry: Entry | None) -> None:
        while True:
            entry = entry or await self.added.entry(key, self._reader)
            indexed = await self.index.indexed(ADDED, key) if await self.index.row() else {}
            if entry:
                await indexer.write([entry], indexed)
            elif indexed:
                await indexer.remove([key])
                await self.index.database.purge()
            if await self.added.version(key) == (entry.version if entry else None):
                return
            entry = None

    async def _remove_leftovers(self, indexer: Indexer) -> None:
        """Remove the documents of sources that are no longer named, and the indexes of other models."""
        if not await self.index.row():
            return
        for origin in set(await self.index.origins()) - {source.origin for source in self.sources}:
            await indexer.remove(list(await self.index.indexed(origin)))
        for id, collection in (await catalog.indexes(self.index.database)).items():
            if collection == self.name and id != self.index.id:
                await catalog.drop(self.index.database, id)

    async def sync_and_log(self, sources: Sequence[Source]) -> bool:
        """Returns whether all went well."""
        try:
            report = await self.sync(sources)
        except HeadraceError as error:
            log.error('Knowledge "%s" is not up to date. %s', self.name, error.message)
            return False
        except Exception:
            log.exception('Knowledge "%s" is not up to date.', self.name)
            return False
        for problem in report["problems"]:
            log.warning('Knowledge "%s": %s', self.name, problem)
        if any(counts := (report["added"], report["changed"], report["removed"])):
            log.info('Knowledge "%s": %d added, %d changed, %d removed.', self.name, *counts)
        return not report["problems"]


def _delays(longest: float) -> Iterator[float]:
    """The waits after failures in a row."""
    return (min(_FIRST_DELAY * 4 ** min(tries, 10), longest) for tries in count())
