"""The benchmark command."""

import argparse
import json
import os
import resource
import sys
from dataclasses import asdict
from pathlib import Path

import uvloop

from benchmarks.catalog import GROUPS, SCENARIOS
from benchmarks.harness.installs import cache_folder
from benchmarks.harness.processes import CORES, LOAD_CORE
from benchmarks.harness.results import Result
from benchmarks.harness.scenario import Options, Scenario
from benchmarks.report.publish import publish
from benchmarks.report.tables import figures_table, targets_table


def parse() -> argparse.Namespace:
    listing = [
        line
        for group, members in GROUPS.items()
        for line in (f"\n{group}:", *(f"  {each.name:<22}{each.summary}" for each in members))
    ]
    parser = argparse.ArgumentParser(
        "scripts/benchmark",
        description="Measure Headrace beside Node-RED and LangGraph.",
        epilog="\n".join(listing),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add(
        "names",
        nargs="*",
        metavar="NAME",
        default=["compared"],
        help="scenarios or groups (default: compared)",
    )
    add("--only", choices=["headrace"], type=str.lower, help="leave out the peers")
    add("--quick", action="store_true", help="small sizes and one round, to see that it works")
    add("--steady-seconds", type=int, metavar="N", help="the length of steady-load (default: 600)")
    add("--data", type=Path, metavar="FOLDER", help="the public data that some scenarios need")
    add("--json", type=Path, metavar="FILE", help="default: benchmarks/.cache/results/latest.json")
    add("--publish", action="store_true", help="put the figures into docs/performance.md")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in GROUPS | SCENARIOS]:
        parser.error(f"there is no scenario {unknown[0]}. Choose from: {', '.join(GROUPS | SCENARIOS)}")
    if arguments.publish and (arguments.quick or arguments.only or arguments.steady_seconds):
        parser.error("only full runs, with the peers, can be published")
    if len(CORES) < 2:
        parser.error("two cores are needed: one for the server, and one for the load")
    return arguments


def run(scenario: Scenario, options: Options) -> Result:
    print(f"\n{scenario.name}: {scenario.summary}", flush=True)
    result = uvloop.run(scenario.run(options))
    if result.figures.samples:
        print(figures_table(result.figures))
    print(f"FAILED: {result.error}" if result.error else f"Took {result.seconds:.0f} s.", flush=True)
    return result


def main() -> int:
    arguments = parse()
    os.sched_setaffinity(0, {LOAD_CORE})
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))

    options = Options(arguments.quick, not arguments.only, arguments.steady_seconds, arguments.data)
    chosen = dict.fromkeys(each for name in arguments.names for each in GROUPS.get(name) or [SCENARIOS[name]])
    results = [run(scenario, options) for scenario in chosen]
    if verdicts := [verdict for result in results for verdict in result.verdicts]:
        print(f"\n{targets_table(verdicts)}")

    file = arguments.json or cache_folder("results") / "latest.json"
    record = {"options": asdict(options), "results": [asdict(result) for result in results]}
    file.write_text(json.dumps(record, indent=1, ensure_ascii=False, default=str))
    print(f"\nEvery round is in {file}")
    if arguments.publish:
        publish(results, {each.name for each in GROUPS["compared"]})
    return any(result.error for result in results)


if __name__ == "__main__":
    sys.exit(main())
