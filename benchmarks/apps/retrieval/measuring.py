"""What each contender's script does around its own calls. It prints its figures as one line of JSON."""

import json
import resource
import sys
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

MODEL = "Xenova/all-MiniLM-L6-v2"
DIMENSIONS = 384
LIMIT = 30
"""Passages for each question, which gives ten documents."""
PROJECT = Path(sys.argv[1])
DOCUMENTS = PROJECT / "knowledge" / "documents"
QUESTIONS = json.loads((PROJECT / "questions.json").read_text())
USES_MODEL = sys.argv[2] == "model"
figures: dict[str, object] = {}
_RANDOM = np.random.default_rng(0).standard_normal((4096, DIMENSIONS), np.float32) / DIMENSIONS**0.5


def instant_vector(text: str) -> np.ndarray:
    """Stands in for the model, to show the cost of everything else."""
    return _RANDOM[zlib.crc32(text.encode()) % len(_RANDOM)]


def register_with_fastembed() -> None:
    """The peers run the very file that Headrace does."""
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    weights = "onnx/model_quantized.onnx"
    TextEmbedding.add_custom_model(MODEL, PoolingType.MEAN, True, ModelSource(hf=MODEL), DIMENSIONS, weights)


@contextmanager
def cpu(name: str) -> Iterator[None]:
    """The time includes that of child processes that end meanwhile."""

    def seconds() -> float:
        return time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = seconds()
    yield
    figures[name] = seconds() - before


def report(**more: object) -> None:
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(json.dumps(figures | more | {"memory": int(peak.split()[1]) / 1024}))
