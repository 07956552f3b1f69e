from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.common import HERE, JsonOption, ProjectOption, print_json, run
from headrace.cli.junit import JunitOption, write_junit
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

if TYPE_CHECKING:
    from headrace.evaluation.files import Evaluation
    from headrace.evaluation.report import EvaluationReport
    from headrace.evaluation.running import EvaluationOptions, Progress
    from headrace.runtime import Agent

commands = typer.Typer()


@commands.command("eval")
def evaluate(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[NAME]...", help="Names or files.  [default: all in evals/]"),
    ] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(
            "--model", metavar="MODEL", help="Use it in place of the flows' models. Repeat to compare."
        ),
    ] = None,
    version: Annotated[
        list[str] | None,
        typer.Option(
            "--version", metavar="VERSION", help="files, drafts, deployed, or an id. Repeat to compare."
        ),
    ] = None,
    repeat: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=100, help="Trials for each case.")
    ] = None,
    case: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only cases with this in their name.")
    ] = None,
    judge: Annotated[str | None, typer.Option(metavar="MODEL", help="The judging model.")] = None,
    concurrency: Annotated[
        int | None, typer.Option(metavar="N", min=1, max=64, help="Trials at once.")
    ] = None,
    junit: JunitOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Measure how well the flows do with a real model. Actions are stubbed."""
    import logging

    from headrace.cli.eval_report import junit_suites, report_lines
    from headrace.config.document import Document
    from headrace.evaluation.running import EvaluationOptions
    from headrace.project.layout import find_project

    logging.getLogger("headrace").addHandler(logging.NullHandler())
    given = {"models": model or [], "versions": version or [], "repeat": repeat, "concurrency": concurrency}
    arguments = Document("", "")
    if not (options := arguments.validate(EvaluationOptions, given | {"case": case, "judge": judge})):
        raise HeadraceError("usage", arguments.problems[0].message)
    root, reports = find_project(project), []
    for evaluation in _read(root, names or []):
        with _progress_bar(evaluation.name) as advance:
            reports.append(run(_evaluate(root, evaluation, options, advance)))
        if junit:
            write_junit(junit, junit_suites(reports))
        if not as_json:
            print(printable("\n".join(report_lines(reports[-1]))), end="\n\n", flush=True)
    passed = all(report["passed"] for report in reports)
    if as_json:
        print_json({"passed": passed, "evaluations": reports})
    raise typer.Exit(int(not passed))


def _read(root: Path, names: list[str]) -> "list[Evaluation]":
    """Read all the files first, so that a fault in the last costs no model call."""
    from headrace.evaluation.files import Evaluation, evaluation_paths, find_evaluation

    def find(name: str) -> Path:
        files = (path.resolve() for path in (Path(name), root / name) if path.is_file())
        return next(files, None) or find_evaluation(root, name)

    evaluations = [Evaluation.read(root, path) for path in [*map(find, names)] or evaluation_paths(root)]
    if not evaluations:
        raise HeadraceError("not_found", "There are no evaluations in evals/. See docs/evaluation.md.")
    if problems := [problem for each in evaluations for problem in each.problems]:
        raise HeadraceError("bad_project", "\n".join(map(str, problems)))
    return evaluations


async def _evaluate(
    root: Path, evaluation: "Evaluation", options: "EvaluationOptions", advance: "Callable[[Progress], None]"
) -> "EvaluationReport":
    from headrace.evaluation import running
    from headrace.runtime import Agent

    opened: list[Agent] = []
    async with AsyncExitStack() as stack:

        async def open_agent() -> "Agent":
            if not opened:
                opened.append(await stack.enter_async_context(Agent.open(root, mode="read")))
            return opened[0]

        return await running.evaluate(root, evaluation, options, open_agent, advance)


@contextmanager
def _progress_bar(name: str) -> "Iterator[Callable[[Progress], None]]":
    from rich import progress
    from rich.console import Console

    console = Console(stderr=True)
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TextColumn("{task.fields[failed]} failed"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(printable(name), total=None, failed=0)
        yield lambda now: bar.update(task, completed=now["done"], total=now["total"], failed=now["failed"])
