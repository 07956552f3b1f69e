"""Rewrites what stands between `<!-- NAME -->` and `<!-- /NAME -->` in the manual."""

import platform
import re
import subprocess
from collections.abc import Sequence
from datetime import date

from benchmarks.harness.installs import LANGGRAPH, NODE_RED, ROOT
from benchmarks.harness.processes import CORES
from benchmarks.harness.results import Result
from benchmarks.report.chart import chart
from benchmarks.report.tables import figures_table, targets_table

PAGE = ROOT / "docs" / "performance.md"
CHART = PAGE.with_suffix(".svg")


def publish(results: Sequence[Result], compared: set[str]) -> None:
    """The side-by-side figures are published all together or not at all, so that they come from one run."""
    passed = {result.name: result for result in results if not result.error}
    is_whole = compared <= passed.keys()
    sections = {
        name: figures_table(result.figures)
        for name, result in passed.items()
        if is_whole or name not in compared
    }
    if is_whole:
        verdicts = [verdict for result in passed.values() for verdict in result.verdicts]
        CHART.write_text(chart(verdicts))
        picture = f"![Headrace's cost beside its peers']({CHART.name})"
        sections["summary"] = f"{picture}\n\n{targets_table(verdicts)}\n\n{_conditions()}"
    elif compared & passed.keys():
        print(
            f"The side-by-side figures need one run that also passes {', '.join(compared - passed.keys())}."
        )
    page = PAGE.read_text()
    for name, text in sections.items():
        page = _replace(page, name, text)
    PAGE.write_text(page)
    print(f"Published to {PAGE}: {', '.join(sections) or 'nothing'}.")


def _replace(page: str, name: str, text: str) -> str:
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    page, found = re.subn(f"{start}.*?{end}", lambda _: f"{start}\n{text}\n{end}", page, flags=re.DOTALL)
    if not found:
        raise SystemExit(f"{PAGE} has no place for these figures. Add {start} and {end} to it.")
    return page


def _conditions() -> str:
    mosquitto = subprocess.getoutput("mosquitto -h").split()[2]
    return (
        f"Measured on {date.today()}, on {len(CORES)} {platform.machine()} cores, with Python "
        f"{platform.python_version()}, Node-RED {NODE_RED}, LangGraph {LANGGRAPH} and Mosquitto {mosquitto}."
    )
