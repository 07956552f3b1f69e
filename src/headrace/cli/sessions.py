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
from headrace.cli.completion import FlowOption
from headrace.common.terminal import printable

commands = typer.Typer()
sessions = typer.Typer(
    invoke_without_command=True, help="List, read or clear sessions and agents' histories."
)
commands.add_typer(sessions, name="sessions")
_COLUMNS = ("id", "flow", "kind", "customer", "waitingOn", "updatedAt")


@sessions.callback()
@sessions.command("list")
def list_sessions(
    context: typer.Context,
    flow: FlowOption = None,
    customer: CustomerOption = None,
    limit: LimitOption = 20,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List them, most recently changed first."""
    if context.invoked_subcommand is None:
        listing = call(project, "GET", "/sessions", flow=flow, customer=customer, limit=limit, cursor=cursor)
        print_listing(listing, _COLUMNS, as_json, "No sessions.")


@sessions.command()
def show(
    id: IdArgument,
    flow: FlowOption = None,
    customer: CustomerOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Print the memory and messages under an id."""
    found = call(project, "GET", f"/sessions/{id}", flow=flow, customer=customer)
    if as_json:
        print_json(found)
        return
    for item in found["items"]:
        print(
            f"{item['kind']} in {item['flow']}"
            + (f", of {printable(item['customer'])}" if item["customer"] != item["id"] else "")
            + (f", waiting on {item['waitingOn']}" if item["waitingOn"] else "")
        )
        lines = [f"  memory.{name} = {value!r}" for name, value in item["memory"].items()]
        for message in item["messages"]:
            calls = [f"{each['name']}({each['arguments']})" for each in message.get("toolCalls", ())]
            lines.append(f"  {message['role']}: {' '.join([message['content'], *calls]).strip()}")
        print(printable("\n".join(lines)))


@sessions.command()
def clear(
    id: IdArgument, flow: FlowOption = None, customer: CustomerOption = None, project: ProjectOption = HERE
) -> None:
    """Erase the memory and messages under an id, and the runs that hold them."""
    for item in call(project, "DELETE", f"/sessions/{id}", flow=flow, customer=customer, runs_flows=True)[
        "items"
    ]:
        print(f"Cleared the {item['kind']} in {item['flow']}.")
