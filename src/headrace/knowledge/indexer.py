"""Brings an index up to date with its sources, and embeds only the text that is new."""

import asyncio
import hashlib
import logging
from collections.abc import Sequence
from contextlib import aclosing
from typing import cast

import numpy as np
from msgspec import msgpack

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import ADDED, Content, Entry, Key
from headrace.knowledge.embeddings import Embedder, Purpose
from headrace.knowledge.index.base import Embedded, Index, Indexed
from headrace.knowledge.index.catalog import IndexRow
from headrace.knowledge.index.vectors import Vectors, to_bytes
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.sources import Gaps, Source
from headrace.knowledge.types import Progress, SyncReport

log = logging.getLogger("headrace.knowledge")
_BATCH = 128
"""About how many passages are embedded and committed at a time. A kill loses only that work."""
_TRIES = 5
_UNRELATED = (
    ("When does the next train leave?", "Knead the dough until it is smooth, and let it rise for an hour."),
    ("How do I repair a leaking tap?", "The treaty was signed in spring, and ended a long war."),
    ("Who won the final last night?", "Leaves turn sunlight, water and carbon dioxide into sugar."),
    ("What is a prime number?", "Guests may leave their luggage at the desk after they check out."),
)
"""Models differ in how similar they find unrelated texts: from 0 to over 0.7. These measure it."""


def empty_report() -> SyncReport:
    return {
        "added": 0,
        "changed": 0,
        "removed": 0,
        "unchanged": 0,
        "embedded": 0,
        "unreadable": [],
        "problems": [],
    }


class Indexer:
    """One sync. It counts what it does in `report`."""

    def __init__(self, collection: str, index: Index, embedder: Embedder, progress: Progress) -> None:
        self._collection, self._index, self._embedder, self.progress = collection, index, embedder, progress
        self.report = empty_report()
        self.written: list[Entry] = []
        """The entries of added documents that were written, without their content."""

    async def sync(self, source: Source, reader: ReaderProcess, *, retries_unreadable: bool) -> str | None:
        """Returns why the source could not be read in full, if it could not."""
        indexed = await self._index.indexed(source.origin) if await self._index.row() else {}
        versions = {
            key: each.version for key, each in indexed.items() if not (each.error and retries_unreadable)
        }
        gone, size, problem = set(indexed), 0, None
        batch: list[Entry] = []
        async with aclosing(source.entries(versions, reader, self.progress)) as entries:
            while True:
                try:
                    entry = await anext(entries)
                except StopAsyncIteration:
                    break
                except HeadraceError as error:
                    self.report["problems"].append(problem := f"{source.origin}: {error.message}")
                    gone = gone if isinstance(error, Gaps) else set()
                    break
                gone.discard(entry.key)
                batch.append(entry)
                size += max(len(entry.content.pieces), 1) if entry.content else 0
                if size >= _BATCH or len(batch) >= 10 * _BATCH:
                    await self.write(batch, indexed)
                    batch, size = [], 0
        await self.write(batch, indexed)
        await self.remove(sorted(gone))  # Last, so that a renamed file finds its vectors.
        return problem

    async def write(self, entries: Sequence[Entry], indexed: dict[Key, Indexed]) -> None:
        changed: list[Embedded] = []
        versions: dict[Key, str] = {}
        digests = await asyncio.to_thread(lambda: [_digest_of(entry.content) for entry in entries])
        for (key, version, content), digest in zip(entries, digests, strict=True):
            known = indexed.get(key)
            if error := content.error if content else known and known.error:
                self.report["unreadable"].append({"source": key.source, "error": error})
            if content and (known is None or known.digest != digest):
                changed.append(Embedded(key, version, digest, content, [], []))
                self.report["changed" if known else "added"] += not error
                if error:
                    log.warning('Knowledge "%s": %s was not read. %s', self._collection, key.source, error)
            else:
                versions |= {key: version} if known and known.version != version else {}
                self.report["unchanged"] += bool(known) and not error
        if changed:
            await self._index.write(await self._embed(changed))
            self.written += [
                Entry(each.key, each.version, None) for each in changed if each.key.origin == ADDED
            ]
        if versions:
            await self._index.set_versions(versions)
        self.progress["done"] += len(entries)

    async def remove(self, keys: Sequence[Key]) -> None:
        for start in range(0, len(keys), _BATCH):
            await self._index.write((), keys[start : start + _BATCH])
        self.report["removed"] += len(keys)

    async def _embed(self, documents: list[Embedded]) -> list[Embedded]:
        row = await self._index.row() or await self._create_index()
        texts = await asyncio.to_thread(_texts_to_embed, documents)
        vectors = await self._index.vectors(list(texts))
        new = [digest for digest in texts if digest not in vectors]
        for start in range(0, len(new), _BATCH):
            digests = new[start : start + _BATCH]
            embedded = await self._ask_model([texts[digest] for digest in digests], "document")
            require_same_size(embedded, row)
            vectors |= zip(digests, to_bytes(embedded), strict=True)
            self.report["embedded"] += len(digests)
            self.progress["embedded"] += len(digests)
        return [each._replace(vectors=[vectors[digest] for digest in each.digests]) for each in documents]

    async def _create_index(self) -> IndexRow:
        questions = await self._ask_model([question for question, _ in _UNRELATED], "query")
        texts = await self._ask_model([text for _, text in _UNRELATED], "document")
        baseline = float(np.clip((questions @ texts.T).mean(), 0, 0.95))
        await self._index.create(self._collection, texts.shape[1], baseline)
        return cast(IndexRow, await self._index.row())

    async def _ask_model(self, texts: list[str], purpose: Purpose) -> Vectors:
        """A large collection is likely to meet a provider's rate limit, so wait and try again."""
        for tries in range(_TRIES - 1):
            try:
                return await self._embedder.embed(texts, purpose)
            except HeadraceError as error:
                if error.code != "model_rate_limit" or not error.transient:
                    raise
                await asyncio.sleep(min(4**tries if error.retry_after is None else error.retry_after, 60))
        return await self._embedder.embed(texts, purpose)


def require_same_size(vectors: Vectors, index: IndexRow) -> None:
    if vectors.shape[1] != index.dimensions:
        raise HeadraceError(
            "model_config",
            f"The model now gives {vectors.shape[1]} numbers for a text, and the index has {index.dimensions}. "
            "Build it again with: headrace knowledge sync --rebuild",
        )


def _texts_to_embed(documents: list[Embedded]) -> dict[int, str]:
    """Each text by its digest, which is also added to its document."""
    texts = {}
    for document in documents:
        for piece in document.content.pieces:
            text = f"{document.content.title}\n{piece.text}".lstrip()
            document.digests.append(_digest(text))
            texts[document.digests[-1]] = text
    return texts


def _digest_of(content: Content | None) -> int:
    return _digest((content.title, content.pieces, content.labels, content.error)) if content else 0


def _digest(value: object) -> int:
    return int.from_bytes(hashlib.blake2b(msgpack.encode(value), digest_size=8).digest(), signed=True)
