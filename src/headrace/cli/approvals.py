import getpass
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from headrace.cli.common import (
    HERE,
    CursorOption,
    IdArgument,
    JsonOption,
    ProjectOption,
    call,
    print_json,
    print_listing,
    run,
)
from headrace.cli.progress import progress
from headrace.cli.runs import print_outcome

commands = typer.Typer()
approvals = typer.Typer(invoke_without_command=True, help="List and decide approvals.")
commands.add_typer(approvals, name="approvals")
Note = Annotated[str | None, typer.Option(help="For the record.")]
By = Annotated[str | None, typer.Option(metavar="NAME", help="Who decides.  [default: your login name]")]


@approvals.callback()
@approvals.command("list")
def list_approvals(
    context: typer.Context,
    status: Annotated[
        str, typer.Option(help="Also approved, rejected, expired, withdrawn or all.")
    ] = "pending",
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List them, newest first."""
    if context.invoked_subcommand is None:
        listing = call(project, "GET", "/approvals", status=status, cursor=cursor)
        print_listing(listing, ("id", "flow", "status", "expiresAt", "summary"), as_json, "No approvals.")


@approvals.command()
def show(id: IdArgument, project: ProjectOption = HERE) -> None:
    """Print one with its exact arguments, as JSON."""
    print_json(call(project, "GET", f"/approvals/{id}"))


@approvals.command()
def approve(id: IdArgument, note: Note = None, by: By = None, project: ProjectOption = HERE) -> None:
    """Approve one, and print its run's outcome."""
    _decide(project, id, True, note, by)


@approvals.command()
def reject(id: IdArgument, note: Note = None, by: By = None, project: ProjectOption = HERE) -> None:
    """Reject one, and print its run's outcome."""
    _decide(project, id, False, note, by)


def _decide(project: Path, id: str, approved: bool, note: str | None, by: str | None) -> None:
    from headrace.cli.connection import connect

    with suppress(KeyError, OSError):  # A container's user may have no name.
        by = by or getpass.getuser()

    async def decide_and_wait() -> Any:
        async with connect(project, runs_flows=True) as api:
            decided = await api.call(
                "POST", f"/approvals/{id}", {"approved": approved, "note": note, "by": by}
            )
            return await api.call("GET", f"/runs/{decided['runId']}", wait=True)

    with progress("Working"):
        outcome = run(decide_and_wait())
    print_outcome(outcome)
