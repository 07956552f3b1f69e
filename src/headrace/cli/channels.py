from collections.abc import Mapping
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
    print_json,
    print_listing,
)
from headrace.common.terminal import printable

commands = typer.Typer()
channels = typer.Typer(invoke_without_command=True, help="Show the channels' health, and read chats.")
outbox = typer.Typer(invoke_without_command=True, help="List, resend or dismiss messages that were not sent.")
commands.add_typer(channels, name="channels")
commands.add_typer(outbox, name="outbox")
_COLUMNS = ("name", "kind", "healthy", "queued", "failed", "unknown", "link", "error")


@channels.callback()
@channels.command("list")
def list_channels(context: typer.Context, as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """List them, with how many of their messages have not been sent."""
    if context.invoked_subcommand is None:
        print_listing(call(project, "GET", "/channels"), _COLUMNS, as_json, "No channels.")


@channels.command()
def messages(
    id: IdArgument,
    customer: CustomerOption = None,
    limit: LimitOption = 50,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Print a chat as its customer saw it. Its id is that of its session."""
    listing = call(project, "GET", f"/chats/{id}/messages", customer=customer, limit=limit, cursor=cursor)
    (print_json if as_json else print_chat)(listing)


@outbox.callback()
@outbox.command("list")
def list_outbox(
    context: typer.Context,
    state: Annotated[
        str | None,
        typer.Option(help="One of queued, failed, unknown and dismissed.  [default: failed, unknown]"),
    ] = None,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List them, newest first."""
    if context.invoked_subcommand is None:
        listing = call(project, "GET", "/outbox", state=state, cursor=cursor)
        print_listing(listing, ("id", "chat", "customer", "state", "cause"), as_json, "No messages.")


@outbox.command()
def resend(id: IdArgument, project: ProjectOption = HERE) -> None:
    """Send one again. If its state is unknown, it may arrive twice."""
    call(project, "POST", f"/outbox/{id}/resend", runs_flows=True)
    print("It is queued again.")


@outbox.command()
def dismiss(id: IdArgument, project: ProjectOption = HERE) -> None:
    """Give up on one, and take it off the list."""
    call(project, "POST", f"/outbox/{id}/dismiss", runs_flows=True)
    print("Dismissed.")


def print_chat(listing: Mapping[str, Any]) -> None:
    if not listing["items"]:
        print("No messages.")
    if listing["next"]:
        print(f"Earlier ones with: --cursor {listing['next']}")
    for message in reversed(listing["items"]):
        state = f" ({': '.join(filter(None, (message['state'], message['cause'])))})" * bool(message["state"])
        files = [f"[{file['filename'] or file['mediaType']}]" for file in message.get("files", ())]
        # Each line is indented, so that a customer's text cannot pass for another message.
        lines = "\n".join([message["text"], *files]).strip().splitlines()
        print(printable("\n  ".join([f"{message['at']} {message['sender']}{state}", *lines])))
