from typing import Annotated

import typer

from headrace.cli.common import (
    HERE,
    CursorOption,
    IdArgument,
    JsonOption,
    LimitOption,
    ProjectOption,
    call,
    print_json,
    print_listing,
)

commands = typer.Typer()
customers = typer.Typer(
    invoke_without_command=True, help="List, export or erase the people whom runs are for."
)
commands.add_typer(customers, name="customers")
_SPENDING = ("id", "runs", "tokens", "cost")
AlwaysJson = Annotated[bool, typer.Option("--json", hidden=True)]


@customers.callback()
@customers.command("list")
def list_customers(
    context: typer.Context,
    limit: LimitOption = 20,
    cursor: CursorOption = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List them by id."""
    if context.invoked_subcommand is None:
        listing = call(project, "GET", "/customers", limit=limit, cursor=cursor)
        print_listing(listing, (*_SPENDING, "conversations", "lastSeenAt"), as_json, "No customers.")


@customers.command()
def show(id: IdArgument, as_json: AlwaysJson = True, project: ProjectOption = HERE) -> None:
    """Print a customer's spending, conversations and latest runs, as JSON."""
    print_json(call(project, "GET", f"/customers/{id}"))


@customers.command()
def export(id: IdArgument, as_json: AlwaysJson = True, project: ProjectOption = HERE) -> None:
    """Print all that is stored about a customer, as JSON."""
    print_json(call(project, "GET", f"/customers/{id}/export"))


@customers.command()
def erase(id: IdArgument, as_json: JsonOption = False, project: ProjectOption = HERE) -> None:
    """Remove all that is stored about a customer, for good. Their unfinished runs are cancelled."""
    erased = call(project, "DELETE", f"/customers/{id}", runs_flows=True)
    if as_json:
        print_json(erased)
    else:
        print(f"Erased {erased['runs']} runs and {erased['conversations']} conversations.")


@customers.command()
def memory(
    id: IdArgument,
    name: Annotated[str | None, typer.Argument(help="The fact to change.")] = None,
    value: Annotated[str | None, typer.Argument(help="Its new value.")] = None,
    forget: Annotated[bool, typer.Option("--forget", help="Remove the fact.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """List the facts about a customer, or correct or remove one."""
    path = f"/customer-memory/{id}"
    if (name is not None) != (forget or value is not None) or (forget and value is not None):
        raise typer.BadParameter("Give a fact's name, and either its value or --forget.")
    if forget:
        facts = call(project, "DELETE", path, name=name)
    elif name:
        facts = call(project, "PUT", path, {"name": name, "value": value})
    else:
        facts = call(project, "GET", path)
    print_listing(facts, ("name", "value", "author", "updatedAt"), as_json, "Nothing is known.")


@customers.command()
def usage(
    days: Annotated[float, typer.Option(help="How far to look back.")] = 1,
    limit: LimitOption = 20,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Show each customer's runs, tokens and cost, the most costly first."""
    listing = call(project, "GET", "/usage/customers", seconds=days * 86400, limit=limit)
    print_listing(listing, _SPENDING, as_json, "No runs for any customer.")
