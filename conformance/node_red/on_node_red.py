"""Plays trials on real Node-RED."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from conformance.node_red.compare import mask
from conformance.node_red.trial import START, Trial

_HERE = Path(__file__).parent
_STARTS = (START, START + 400 * 7 * 86400)
"""Each trial is played twice, whole weeks apart. What differs between the two comes from the clock or from chance."""


def install() -> None:
    version = shutil.which("node") and subprocess.check_output(["node", "--version"], text=True)
    if not version or int(version[1:].partition(".")[0]) < 22:
        raise SystemExit("Node-RED needs Node.js 22 or later on the PATH.")
    subprocess.run(["npm", "install", "--silent", "--no-audit", "--no-fund"], cwd=_HERE, check=True)


def play(trials: list[Trial]) -> list[dict[str, Any]]:
    """For each trial, what each debug node showed."""
    jobs = [
        {"text": trial.text, "start": start, "script": trial.script} for trial in trials for start in _STARTS
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, results = Path(folder, "jobs.json"), Path(folder, "results.json")
        given.write_text(json.dumps(jobs))
        command = ["node", str(_HERE / "play.js"), str(given), str(results), folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=30 + 5 * len(jobs))
        shown = json.loads(results.read_text("utf-8"))
    return [mask(first, second) for first, second in zip(shown[::2], shown[1::2], strict=True)]
