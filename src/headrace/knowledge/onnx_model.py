"""Downloads and runs a sentence-transformers model that was exported to ONNX."""

import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import HfApi, snapshot_download
from huggingface_hub.errors import HfHubHTTPError, LocalEntryNotFoundError
from numpy.typing import NDArray
from tokenizers import Tokenizer

from headrace.common.errors import HeadraceError

_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model_quint8_avx2.onnx", "onnx/model.onnx", "model.onnx")
"""In order of preference. Quantised weights are a quarter of the size, and nearly twice as fast."""
_SETTINGS = ["tokenizer.json", "1_Pooling/config.json", "*sentence*.json"]
_NEEDS = 'An embedding model needs "tokenizer.json" and "onnx/model.onnx".'


class OnnxModel:
    def __init__(self, model_id: str, root: Path) -> None:
        folder = _find(model_id, root)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Texts run side by side instead, which wastes less.
        try:
            self._tokenizer = Tokenizer.from_file(folder / "tokenizer.json").compile()
            self._session = onnxruntime.InferenceSession(_weights(folder), options, ["CPUExecutionProvider"])
            pooling = _settings(folder / "1_Pooling/config.json")
            self._prompts = _settings(folder / "config_sentence_transformers.json").get("prompts") or {}
            length = _settings(folder / "sentence_bert_config.json").get("max_seq_length") or 256
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            raise HeadraceError("model_config", f"{folder} could not be loaded ({error}). {_NEEDS}") from None
        self._window = min(length, 512) - 2
        self._inputs = [each.name for each in self._session.get_inputs()]
        self._pools_first_token = pooling.get("pooling_mode_cls_token", False)

    def embed(self, text: str, purpose: str) -> NDArray[np.float32]:
        """Embed one text. A batch is slower, and with quantised weights its texts change each other's vectors.

        A text that is longer than the model reads is embedded in equal parts, which are averaged.
        """
        text = self._prompts.get(purpose, "") + text.encode(errors="replace").decode()
        ids = np.array(self._tokenizer.encode(text, padding=None, truncation=None).ids, np.int64)
        if len(ids) <= self._window + 2:
            return self._run(ids)
        parts = np.array_split(ids[1:-1], -(-(len(ids) - 2) // self._window))
        vectors = np.array([self._run(np.concatenate([ids[:1], part, ids[-1:]])) for part in parts])
        return np.asarray(vectors.mean(axis=0))

    def _run(self, ids: NDArray[np.int64]) -> NDArray[np.float32]:
        row = ids[None]
        known = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        tokens = self._session.run(None, {name: known[name] for name in self._inputs})[0][0]
        return np.array(tokens[0] if self._pools_first_token else tokens.mean(axis=0), np.float32)


def downloaded(model_id: str) -> Path | None:
    with suppress(LocalEntryNotFoundError, ValueError, FileNotFoundError):
        folder = Path(snapshot_download(model_id, allow_patterns=_SETTINGS, local_files_only=True))
        _weights(folder)
        return folder
    return None


def _find(model_id: str, root: Path) -> Path:
    """The model's folder, after downloading it if needed. A model that is already downloaded needs no network."""
    if (folder := root / Path(model_id).expanduser()).is_dir():
        return folder
    if cached := downloaded(model_id):
        return cached
    logging.getLogger("headrace").info("Downloading the embedding model %s.", model_id)
    try:
        files = {each.rfilename for each in HfApi().model_info(model_id).siblings or ()}
        # The weights come last, so a folder that has them is complete.
        folder = Path(snapshot_download(model_id, allow_patterns=_SETTINGS))
        if weights := next((name for name in _WEIGHTS if name in files), None):
            snapshot_download(model_id, allow_patterns=[f"{weights}_data"])
            snapshot_download(model_id, allow_patterns=[weights])
    except Exception as error:
        cause = str(error).partition("\n")[0]
        is_wrong = isinstance(error, ValueError | HfHubHTTPError)
        raise HeadraceError(
            "model_config" if is_wrong else "model_unavailable",
            f'The embedding model "{model_id}" is not a folder, and its download failed ({cause}). '
            "Check the name, the network and the free disk space.",
            transient=not is_wrong,
        ) from None
    return folder


def _weights(folder: Path) -> Path:
    for name in _WEIGHTS:
        if (folder / name).exists():
            return folder / name
    raise FileNotFoundError("it has no ONNX weights")


def _settings(file: Path) -> Any:
    return json.loads(file.read_bytes()) if file.exists() else {}
