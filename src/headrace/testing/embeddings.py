"""Each scenario has an index of its own. They share vectors, so that a document is embedded only once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from headrace.engine.backend import Backend
from headrace.knowledge.embeddings import Embedder, Embedders, Purpose

if TYPE_CHECKING:
    from headrace.knowledge.index.vectors import Vectors

VectorCache = dict[str, dict[str, "Vectors"]]
"""By model, and then by text."""


class CachingEmbedders(Embedders):
    def __init__(self, engine: Backend, cache: VectorCache) -> None:
        super().__init__(engine)
        self._cache = cache

    def _create(self, provider: str, model_id: str) -> Embedder:
        known = self._cache.setdefault(f"{provider}:{model_id}", {})
        return _CachingEmbedder(super()._create(provider, model_id), known)


class _CachingEmbedder:
    def __init__(self, embedder: Embedder, known: dict[str, "Vectors"]) -> None:
        self._embedder, self._known = embedder, known

    async def embed(self, texts: Sequence[str], purpose: Purpose = "query") -> "Vectors":
        import numpy as np

        if purpose == "query":
            return await self._embedder.embed(texts, purpose)
        if new := [text for text in texts if text not in self._known]:
            self._known.update(zip(new, await self._embedder.embed(new, purpose), strict=True))
        return np.array([self._known[text] for text in texts])

    async def close(self) -> None:
        await self._embedder.close()
