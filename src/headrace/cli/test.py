import time
from pathlib import Path
from typing import Annotated, NamedTuple

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.progress import progress
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

commands = typer.Typer()


class _Outcome(NamedTuple):
    name: str
    seconds: float
    failure: str | None


@commands.command()
def test(
    files: Annotated[
        list[Path] | None, typer.Argument(help="[default: every file in the tests folder]")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Ask the real model instead of the script.")] = False,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write a JUnit report.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Play the project's scenarios, offline, on data of their own."""
    import logging

    from headrace.project.layout import find_project
    from headrace.testing.files import Scenario, scenarios

    logging.getLogger("headrace").addHandler(logging.NullHandler())
    root = find_project(project)
    named = [Scenario(root, (file if file.exists() else root / file).resolve()) for file in files or ()]
    outcomes = []
    for scenario in named or scenarios(root):
        started = time.perf_counter()
        with progress(f"Playing {scenario}"):
            failure = run(scenario.failure(live=live))
        outcomes.append(
            _Outcome(str(scenario), time.perf_counter() - started, failure and printable(failure))
        )
        print(f"FAIL {scenario}\n     {outcomes[-1].failure}" if failure else f"ok   {scenario}", flush=True)
    if not outcomes:
        raise HeadraceError(
            "not_found", "There are no scenarios in tests/. Record one with: headrace runs to-test ID"
        )
    failed = sum(outcome.failure is not None for outcome in outcomes)
    if junit:
        _write_junit(junit, outcomes, failed)
    print(f"{len(outcomes) - failed} passed, {failed} failed")
    raise typer.Exit(int(failed > 0))


def _write_junit(path: Path, outcomes: list[_Outcome], failed: int) -> None:
    from xml.etree.ElementTree import Element, ElementTree, SubElement

    suites = Element("testsuites")
    suite = SubElement(
        suites, "testsuite", name="headrace", tests=str(len(outcomes)), failures=str(failed), errors="0"
    )
    for name, seconds, failure in outcomes:
        case = SubElement(suite, "testcase", classname="scenarios", name=name, time=f"{seconds:.3f}")
        if failure:
            SubElement(case, "failure", message=failure.partition("\n")[0]).text = failure
    path.parent.mkdir(parents=True, exist_ok=True)
    ElementTree(suites).write(path, encoding="utf-8", xml_declaration=True)
