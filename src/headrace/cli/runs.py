from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.cli.common import (
    HERE,
    CursorOption,
    CustomerOption,
    IdArgument,
    JsonOption,
    LimitOption,
    ProjectOption,
    call,
    parse_json,
    print_json,
    print_listing,
    run,
)
from headrace.cli.completion import FlowOption, statuses, triggers
from headrace.cli.progress import progress

commands = typer.Typer()
runs = typer.Typer(invoke_without_command=True, help="List runs, look into one, or act on it.")
commands.add_typer(runs, name="runs")
_COLUMNS = ("id", "flow", "trigger", "status", "startedAt", "seconds", "tokens", "cost")


@commands.command("run")
def start(
    trigger: Annotated[str, typer.Argument(help="Its name, or flow/name.", autocompletion=triggers)],
    input: Annotated[str, typer.Option(metavar="JSON", help="Also @FILE, or - for standard input.")] = "{}",
    session: Annotated[str | None, typer.Option(metavar="ID", help="Continue this session.")] = None,
    customer: Annotated[str | None, typer.Option(metavar="ID", help="Whom the run is for.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Start a run, wait for it, and print it as JSON. A webhook takes the input as its body."""
    body = {
        "trigger": trigger,
        "input": parse_json(input, "--input"),
        "sessionId": session,
        "customer": customer,
    }
    print_outcome(call(project, "POST", "/runs", body, runs_flows=True))


@runs.callback()
@runs.command("list")
def list_runs(
    context: typer.Context,
    status: Annotated[
        str | None, typer.Option(help="Such as failed or uncertain.", autocompletion=statuses)
    ] = None,
    flow: FlowOption = None,
    session: Annotated[str | None, typer.Option(metavar="ID", help="Only in this session.")] = None,
    customer: CustomerOption = None,
    limit: LimitOption = 20,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List runs, newest first."""
    if context.invoked_subcommand is None:
        listing = call(
            project,
            "GET",
            "/runs",
            status=status,
            flow=flow,
            session=session,
            customer=customer,
            limit=limit,
            cursor=cursor,
        )
        print_listing(listing, _COLUMNS, as_json, "No runs.")


@runs.command()
def show(
    id: IdArgument,
    as_json: Annotated[bool, typer.Option("--json", hidden=True)] = True,
    project: ProjectOption = HERE,
) -> None:
    """Print a run with every step and effect, as JSON."""
    print_json(call(project, "GET", f"/runs/{id}"))


@runs.command()
def cancel(id: IdArgument, project: ProjectOption = HERE) -> None:
    """Cancel a run, so that it starts no more steps."""
    print(call(project, "POST", f"/runs/{id}/cancel", runs_flows=True, wait=True)["status"])


@runs.command()
def retry(id: IdArgument, project: ProjectOption = HERE) -> None:
    """Continue a failed run from the step that failed."""
    print_outcome(call(project, "POST", f"/runs/{id}/retry", runs_flows=True, wait=True))


@runs.command()
def resolve(
    id: IdArgument,
    happened: Annotated[bool, typer.Option("--happened/--not-happened", help="If not, it is tried again.")],
    result: Annotated[str, typer.Option(metavar="JSON", help="What it returned.")] = "null",
    effect: Annotated[str | None, typer.Option(metavar="KEY", help="If several are uncertain.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Say whether an uncertain run's effect happened."""
    body = {"happened": happened, "result": parse_json(result, "--result"), "effect": effect}
    print_outcome(call(project, "POST", f"/runs/{id}/resolve", body, runs_flows=True, wait=True))


@runs.command("to-test")
def to_test(
    id: IdArgument,
    name: Annotated[str | None, typer.Option(help="The file's stem.  [default: run-ID]")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Write a run as a scenario in the tests folder. In a session, it takes the whole conversation."""
    written = call(project, "POST", f"/runs/{id}/scenario", {"name": name})
    print(f"Wrote {written['file']}. Play it with: headrace test")


@runs.command()
def usage(
    days: Annotated[float, typer.Option(help="How far to look back.")] = 1,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Show each flow's runs, tokens and cost."""
    listing = call(project, "GET", "/usage", seconds=days * 86400)
    print_listing(listing, ("flow", "runs", "tokens", "cost"), as_json, "No runs.")


def act_and_print_outcome(project: Path, path: str, body: dict[str, Any]) -> None:
    """Post a decision that lets a run go on, and wait for that run."""
    from headrace.cli.connection import connect

    async def act_and_wait() -> Any:
        async with connect(project, runs_flows=True) as api:
            decided = await api.call("POST", path, body)
            return await api.call("GET", f"/runs/{decided['runId']}", wait=True)

    with progress("Working"):
        outcome = run(act_and_wait())
    print_outcome(outcome)


def print_outcome(run: dict[str, Any]) -> None:
    print_json({name: value for name, value in run.items() if name not in ("input", "steps", "effects")})
    if run["status"] in ("failed", "cancelled"):
        raise typer.Exit(1)
