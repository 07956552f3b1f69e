import argparse
import asyncio
import json
import logging
from collections import Counter
from itertools import islice
from pathlib import Path
from typing import Any

from conformance.node_red import on_headrace, on_node_red
from conformance.node_red.compare import VARIES, disagreements
from conformance.node_red.trial import Trial
from headrace.common.errors import HeadraceError

OWN_FLOWS = Path(__file__).parents[2] / "tests/importers/flows"
RECORDED = OWN_FLOWS.parent / "shown_by_node_red"


def main() -> int:
    parser = argparse.ArgumentParser(
        prog="scripts/compare-node-red",
        description="Play flows on real Node-RED and on Headrace, and compare.",
    )
    parser.add_argument(
        "flows", nargs="?", type=Path, default=OWN_FLOWS, help="a Node-RED export, or a folder of them"
    )
    parser.add_argument("--record", action="store_true", help="keep what Node-RED showed, for the tests")
    arguments = parser.parse_args()
    logging.disable()
    on_node_red.install()
    trials, verdicts = {}, Counter[str]()
    for path in sorted(arguments.flows.rglob("*.json")) if arguments.flows.is_dir() else [arguments.flows]:
        try:
            trials[path] = Trial.of(path)
        except (HeadraceError, OSError, ValueError) as error:
            verdicts["not compared"] += 1
            print(f"not compared  {path.name}\n    {error}")
    for (path, trial), expected in zip(trials.items(), on_node_red.play([*trials.values()]), strict=True):
        if arguments.record:
            lines = (
                f"{json.dumps(node)}: {json.dumps(shown, ensure_ascii=False)}"
                for node, shown in expected.items()
            )
            (RECORDED / path.name).write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")
        verdict, details = _judge(trial, expected)
        verdicts[verdict] += 1
        print(f"{verdict:13} {path.name}", *details, sep="\n    ", flush=True)
    print(
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        or "There are no .json files."
    )
    return int(not verdicts or "DIFFERS" in verdicts)


def _judge(trial: Trial, expected: dict[str, Any]) -> tuple[str, list[str]]:
    if not trial.watched:
        return "not compared", trial.left_out or ["It has no debug node."]
    try:
        shown = asyncio.run(asyncio.wait_for(on_headrace.play(trial), 120))
    except TimeoutError:
        return "DIFFERS", ["Headrace did not finish."]
    if faults := [*islice(disagreements(expected, shown), 6)]:
        return "DIFFERS", faults
    if all(messages == VARIES for messages in expected.values()):
        return "not compared", trial.left_out or ["Node-RED shows nothing, or never the same twice."]
    return "partly agrees" if trial.left_out else "agrees", trial.left_out


raise SystemExit(main())
