import time
from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.junit import JunitOption, TestCase, write_junit
from headrace.cli.progress import progress
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

commands = typer.Typer()


@commands.command()
def test(
    files: Annotated[
        list[Path] | None, typer.Argument(help="[default: every file in the tests folder]")
    ] = None,
    live: Annotated[bool, typer.Option("--live", help="Ask the real model instead of the script.")] = False,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="MODEL", help="With --live, this model fails a response that means something else."
        ),
    ] = None,
    junit: JunitOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Play the project's scenarios, offline, on data of their own."""
    import logging

    from headrace.testing.files import scenarios

    if judge and not live:
        raise HeadraceError("usage", "--judge grades a real model's answers, so it needs --live.")
    logging.getLogger("headrace").addHandler(logging.NullHandler())
    outcomes = []
    for scenario in scenarios(project, files or ()):
        started = time.perf_counter()
        with progress(f"Playing {scenario}"):
            failure, remarks = run(scenario.play(live=live, judge=judge))
        outcomes.append(TestCase(str(scenario), time.perf_counter() - started, failure, remarks))
        verdict = "FAIL" if failure else "READ" if remarks else "ok  "
        print(
            printable("\n     ".join(filter(None, (f"{verdict} {scenario}", failure, *remarks)))), flush=True
        )
    if not outcomes:
        raise HeadraceError(
            "not_found", "There are no scenarios in tests/. Record one with: headrace runs to-test ID"
        )
    failed = sum(outcome.failure is not None for outcome in outcomes)
    doubtful = sum(bool(outcome.remarks) for outcome in outcomes if outcome.failure is None)
    if junit:
        write_junit(junit, {"scenarios": outcomes})
    to_read = f", {doubtful} with answers that differ from the script" if doubtful else ""
    print(f"{len(outcomes) - failed - doubtful} passed, {failed} failed{to_read}")
    if doubtful and not judge:
        print('Read those answers, or have them graded: add "contains" or "judge", or pass --judge MODEL.')
    raise typer.Exit(int(failed > 0))
