"""Writes a collection as a project's files, and has a contender index and search it."""

import gzip
import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import mean
from typing import Any, NamedTuple

from benchmarks.harness.contenders import HEADRACE
from benchmarks.harness.errors import BenchmarkError
from benchmarks.harness.installs import APPS, cache_folder, program, retrieval_python
from benchmarks.harness.processes import SERVER_CORE
from benchmarks.harness.scenario import Bench


class Collection(NamedTuple):
    documents: dict[str, str]
    questions: list[tuple[str, set[str]]]
    """Each with the ids of its relevant documents."""


def records(bench: Bench, name: str) -> list[dict[str, Any]]:
    if bench.options.data is None or not (file := Path(bench.options.data, f"{name}.jsonl.gz")).exists():
        raise BenchmarkError(f"Name the folder that has {name}.jsonl.gz, with --data.")
    with gzip.open(file) as lines:
        return list(map(json.loads, lines))


def load(bench: Bench, name: str) -> Collection:
    documents, questions = (records(bench, f"{name}-{part}") for part in ("documents", "questions"))
    return Collection(
        {each["id"]: each["text"] for each in documents[: bench.size(None, 50)]},
        [(each["text"], set(each["relevant"])) for each in questions[: bench.size(None, 20)]],
    )


@contextmanager
def project_with(documents: dict[str, str], questions: list[str]) -> Iterator[Path]:
    project = Path(tempfile.mkdtemp(dir=cache_folder("scratch")))
    try:
        (folder := project / "knowledge" / "documents").mkdir(parents=True)
        for id, text in documents.items():
            (folder / f"{id}.txt").write_text(text, "utf-8")
        (project / "questions.json").write_text(json.dumps(questions))
        yield project
    finally:
        shutil.rmtree(project)


def run_script(contender: str, script: str, project: Path, *arguments: str) -> dict[str, Any]:
    python = sys.executable if contender == HEADRACE else retrieval_python()
    pinned = (program("taskset"), "--cpu-list", str(SERVER_CORE), python)
    command = (*pinned, APPS / "retrieval" / f"{script}.py", project, *arguments)
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise BenchmarkError(f"{contender} failed.\n{done.stderr[-2000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def ndcg_at_10(collection: Collection, found: list[list[str]]) -> float:
    """A document ranks where its best passage does."""
    scores = []
    for (_, relevant), sources in zip(collection.questions, found, strict=False):
        ranking = list(dict.fromkeys(source.removesuffix(".txt") for source in sources))[:10]
        gain = sum(1 / math.log2(rank + 2) for rank, id in enumerate(ranking) if id in relevant)
        scores.append(gain / sum(1 / math.log2(rank + 2) for rank in range(min(len(relevant), 10))))
    return mean(scores)
