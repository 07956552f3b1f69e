from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.common import (
    HERE,
    ByOption,
    CursorOption,
    IdArgument,
    JsonOption,
    ProjectOption,
    call,
    login_name,
    print_json,
    print_listing,
)
from headrace.cli.runs import act_and_print_outcome

commands = typer.Typer()
approvals = typer.Typer(invoke_without_command=True, help="List and decide approvals.")
commands.add_typer(approvals, name="approvals")
Note = Annotated[str | None, typer.Option(help="For the record.")]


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
def approve(id: IdArgument, note: Note = None, by: ByOption = None, project: ProjectOption = HERE) -> None:
    """Approve one, and print its run's outcome."""
    _decide(project, id, True, note, by)


@approvals.command()
def reject(id: IdArgument, note: Note = None, by: ByOption = None, project: ProjectOption = HERE) -> None:
    """Reject one, and print its run's outcome."""
    _decide(project, id, False, note, by)


def _decide(project: Path, id: str, approved: bool, note: str | None, by: str | None) -> None:
    act_and_print_outcome(
        project, f"/approvals/{id}", {"approved": approved, "note": note, "by": by or login_name()}
    )
