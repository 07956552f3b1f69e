"""Every version of the flows is stored, so that a run can stay on the one it began with."""

import hashlib
from collections.abc import Callable

from headrace.common.values import pack, unpack
from headrace.engine import ids
from headrace.engine.journal import Journal
from headrace.flow.graph import Graph, Sources
from headrace.store.rows import SourceRow, Store, VersionRow

_KEPT_COMPILED = 16


class Versions:
    def __init__(self, store: Store, build: Callable[[Sources], Graph]) -> None:
        self._store = store
        self.build = build
        self._compiled: dict[int, Graph] = {}

    def add(self, journal: Journal, graph: Graph, *, deployed: bool) -> None:
        digests = {file: hashlib.sha256(text.encode()).hexdigest() for file, text in graph.sources.items()}
        for file, digest in digests.items():
            journal.put(SourceRow(digest, graph.sources[file]))
        journal.put(VersionRow(graph.version, int(deployed), pack(digests), pack(graph.identities)))
        self.keep_compiled(graph)

    def keep_compiled(self, graph: Graph) -> None:
        self._compiled[graph.version] = graph
        if len(self._compiled) > _KEPT_COMPILED:
            del self._compiled[next(iter(self._compiled))]

    async def sources(self, version: int) -> Sources:
        digests = unpack((await self._row(version)).files).items()
        return {file: (await self._store.find(SourceRow, digest))[0].text for file, digest in digests}

    async def graph(self, version: int) -> Graph:
        if version not in self._compiled:
            graph = self.build(await self.sources(version))
            graph.version = version
            graph.assign_identities(await self.identities(version))
            self.keep_compiled(graph)
        return self._compiled[version]

    async def identities(self, version: int) -> dict[str, str]:
        stored = (await self._row(version)).identities
        return dict(unpack(stored)) if stored else {}

    async def _row(self, version: int) -> VersionRow:
        for row in await self._store.find(VersionRow, version):
            return row
        raise ids.not_found(ids.show(version), "version")
