from typing import Annotated

import typer

from headrace.cli.channels import print_chat
from headrace.cli.common import (
    HERE,
    ByOption,
    CursorOption,
    IdArgument,
    JsonOption,
    ProjectOption,
    call,
    login_name,
    path_part,
    print_json,
    print_listing,
)
from headrace.cli.runs import act_and_print_outcome

commands = typer.Typer()
handovers = typer.Typer(invoke_without_command=True, help="Answer customers who were handed over to staff.")
commands.add_typer(handovers, name="handovers")
_COLUMNS = ("id", "chat", "customer", "customerName", "status", "lastSender", "summary")


@handovers.callback()
@handovers.command("list")
def list_handovers(
    context: typer.Context,
    status: Annotated[str, typer.Option(help="Also returned, expired, withdrawn or all.")] = "open",
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List them, newest first."""
    if context.invoked_subcommand is None:
        listing = call(project, "GET", "/handovers", status=status, cursor=cursor)
        print_listing(listing, _COLUMNS, as_json, "No hand-overs.")


@handovers.command()
def show(id: IdArgument, as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Print one with its chat's latest messages."""
    handover = call(project, "GET", f"/handovers/{id}")
    path = f"/chats/{path_part(handover['chat'])}/messages"
    chat = call(project, "GET", path, customer=handover["customer"])
    if as_json:
        print_json(handover | {"messages": chat["items"]})
    else:
        print_listing({"items": [handover]}, _COLUMNS, False, "")
        print()
        if handover["channel"]:
            print_chat(chat | {"next": None})
        else:
            print("It came through no channel. To read it, use: headrace sessions show")


@handovers.command()
def write(
    id: IdArgument,
    text: Annotated[str, typer.Argument(metavar="TEXT")],
    message_id: Annotated[
        str | None, typer.Option(metavar="ID", help="Under the same id, a message is sent only once.")
    ] = None,
    by: ByOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Send the customer a message."""
    message = {"text": text, "id": message_id, "by": by or login_name()}
    call(project, "POST", f"/handovers/{id}/messages", message, runs_flows=True)
    print("The message is queued.")


@handovers.command()
def hand_back(
    id: IdArgument,
    note: Annotated[str | None, typer.Option(help="For the model. It is not sent to the customer.")] = None,
    by: ByOption = None,
    project: ProjectOption = HERE,
) -> None:
    """Let the flow go on, and print its run's outcome."""
    act_and_print_outcome(project, f"/handovers/{id}/hand-back", {"note": note, "by": by or login_name()})
