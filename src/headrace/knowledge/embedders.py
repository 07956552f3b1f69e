"""The two kinds of `Embedder`."""

import asyncio
import os
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.knowledge.embeddings import Purpose
from headrace.llm.models import Models

if TYPE_CHECKING:
    from headrace.knowledge.onnx_model import OnnxModel

_THREADS = min(os.cpu_count() or 1, 8)
_REQUEST_SECONDS = 120
_TEXTS_PER_REQUEST = 64
"""Gemini takes at most 100."""


class LocalEmbedder:
    """Runs an ONNX model in threads, which do not hold the GIL while it computes."""

    def __init__(self, model_id: str, root: Path) -> None:
        self._model_id, self._root = model_id, root
        self._model: OnnxModel | None = None
        self._loading = asyncio.Lock()
        self._threads = {
            "query": ThreadPoolExecutor(_THREADS, "embed-query"),
            "document": ThreadPoolExecutor(_THREADS, "embed-document", _lower_priority),
        }

    async def embed(self, texts: Sequence[str], purpose: Purpose = "query") -> NDArray[np.float32]:
        async with self._loading:
            model = self._model = self._model or await asyncio.to_thread(self._load)
        run, threads = asyncio.get_running_loop().run_in_executor, self._threads[purpose]
        return unit_vectors(
            await asyncio.gather(*(run(threads, model.embed, text, purpose) for text in texts))
        )

    async def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    def _load(self) -> "OnnxModel":
        from headrace.knowledge.onnx_model import OnnxModel

        return OnnxModel(self._model_id, self._root)


class HostedEmbedder:
    def __init__(self, models: Models, provider: str, model_id: str) -> None:
        self._models, self._provider, self._model_id = models, provider, model_id

    async def embed(self, texts: Sequence[str], purpose: Purpose = "query") -> NDArray[np.float32]:
        vectors: list[Sequence[float]] = []
        for start in range(0, len(texts), _TEXTS_PER_REQUEST):
            # OpenAI refuses an empty text.
            batch = [text or " " for text in texts[start : start + _TEXTS_PER_REQUEST]]
            try:
                async with asyncio.timeout(_REQUEST_SECONDS):
                    vectors += await self._models.embed(self._provider, self._model_id, batch, purpose)
            except TimeoutError:
                message = f'The provider "{self._provider}" sent no embeddings within {_REQUEST_SECONDS} s.'
                raise HeadraceError("model_unavailable", message, transient=True) from None
        if len(vectors) != len(texts) or len({len(vector) for vector in vectors}) != 1:
            message = (
                f'The provider "{self._provider}" did not send one vector of the same size for each text.'
            )
            raise HeadraceError("model_reply", message)
        return unit_vectors(vectors)

    async def close(self) -> None:
        """The connections belong to `Models`."""


def unit_vectors(vectors: Sequence[Sequence[float] | NDArray[np.float32]]) -> NDArray[np.float32]:
    matrix = np.array(vectors, np.float32)
    matrix /= np.linalg.norm(matrix, axis=1, keepdims=True).clip(1e-12)
    return matrix


def _lower_priority() -> None:
    """Leave the processor to live traffic. Only Linux has a priority for each thread."""
    if sys.platform == "linux":
        os.nice(limits.INDEXING_NICENESS)
