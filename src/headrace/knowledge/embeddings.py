"""Turns texts into vectors, with a local model or a provider's."""

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, Protocol

from headrace.common.extras import require_extra
from headrace.engine.backend import Backend
from headrace.llm.agent_loop import models

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

DEFAULT_MODEL = "local:Xenova/all-MiniLM-L6-v2"
Purpose = Literal["query", "document"]


class Embedder(Protocol):
    async def embed(self, texts: Sequence[str], purpose: Purpose = "query") -> "NDArray[np.float32]":
        """One row of length 1 for each text, so a dot product is a cosine. There must be at least one text.

        Some models embed the two purposes differently. A query never waits behind documents.
        """

    async def close(self) -> None: ...


def require_embedding_extra() -> None:
    require_extra("knowledge", "An embedding model", "numpy", "onnxruntime", "tokenizers")


class Embedders:
    """A project's embedding models. Use it as `engine.service(Embedders).get(model)`."""

    def __init__(self, engine: Backend) -> None:
        self._root, self._secrets = engine.root, engine.secrets
        self._models = engine.service(models)
        self._embedders: dict[str, Embedder] = {}

    def name(self, setting: str | None) -> str:
        """The `provider:model` that a setting stands for. Vectors can be compared only if this is the same."""
        return ":".join(self._models.resolve(self._secrets.expand(setting or DEFAULT_MODEL)))

    def is_local(self, setting: str | None) -> bool:
        return self._models.is_local(self.name(setting).partition(":")[0])

    def get(self, setting: str | None = None) -> Embedder:
        """The embedder for `provider:model`, or the default one. It loads its model on first use."""
        name = self.name(setting)
        if name not in self._embedders:
            self._embedders[name] = self._create(*name.split(":", 1))
        return self._embedders[name]

    async def close(self) -> None:
        await asyncio.gather(*(embedder.close() for embedder in self._embedders.values()))

    def _create(self, provider: str, model_id: str) -> Embedder:
        require_embedding_extra()
        from headrace.knowledge.embedders import HostedEmbedder, LocalEmbedder

        if self._models.is_local(provider):
            return LocalEmbedder(model_id, self._root)
        return HostedEmbedder(self._models, provider, model_id)
