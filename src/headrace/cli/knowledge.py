import sys
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from headrace.cli.common import (
    HERE,
    JsonOption,
    LimitOption,
    ProjectOption,
    call,
    parse_json,
    path_part,
    print_json,
    print_listing,
    run,
)
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

if TYPE_CHECKING:
    from headrace.cli.connection import Connection

commands = typer.Typer()
knowledge = typer.Typer(invoke_without_command=True, help="Index and search collections of documents.")
commands.add_typer(knowledge, name="knowledge")
_POLL_SECONDS = 0.5


@knowledge.callback()
@knowledge.command("list")
def list_collections(
    context: typer.Context, as_json: JsonOption = False, project: ProjectOption = HERE
) -> None:
    """List the collections."""
    if context.invoked_subcommand is None:
        columns = ("name", "documents", "passages", "unreadable", "embeddings")
        empty = "No collections. Put documents in knowledge/NAME/."
        print_listing(call(project, "GET", "/knowledge"), columns, as_json, empty)


@knowledge.command()
def sync(
    name: Annotated[str | None, typer.Argument(help="By default, every collection.")] = None,
    rebuild: Annotated[bool, typer.Option("--rebuild", help="Embed everything again.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Bring the index up to date. Exits with 1 if a folder or site could not be read in full."""
    reports = run(_sync_all(project, name, rebuild, is_quiet=as_json))
    if as_json:
        print_json(reports)
    elif not reports:
        print("No collections. Put documents in knowledge/NAME/.")
    raise typer.Exit(int(any(report["problems"] for report in reports.values())))


@knowledge.command()
def search(
    name: str,
    query: str,
    limit: LimitOption = 5,
    filter: Annotated[str, typer.Option(metavar="JSON", help="As on searchKnowledge.")] = "{}",
    customer: Annotated[str | None, typer.Option(metavar="ID", help="Also search their documents.")] = None,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Show what a question finds, and why."""
    question = {
        "query": query,
        "limit": limit,
        "filter": parse_json(filter, "--filter"),
        "customer": customer,
    }
    found = call(project, "POST", f"/knowledge/{path_part(name)}/search", question, runs_flows=True)
    if as_json:
        print_json(found)
        return
    for each in found["passages"]:
        place = each["source"] + (f", page {each['page']}" if each["page"] else "")
        why = f"score {each['score']:.2f}, words {each['words']:.2f}, meaning {each['meaning']:.2f}"
        print(printable(f"{place}  ({why})\n{textwrap.indent(each['text'], '    ')}\n"))
    if not found["passages"]:
        print("Nothing relevant was found.")


async def _sync_all(project: Path, only: str | None, rebuild: bool, *, is_quiet: bool) -> dict[str, Any]:
    import logging

    from headrace.cli.connection import connect

    logging.getLogger("headrace.knowledge").setLevel(logging.ERROR)  # The report says the same.
    reports = {}
    async with connect(project, runs_flows=True) as connection:
        names = (
            [only]
            if only
            else [each["name"] for each in (await connection.call("GET", "/knowledge"))["items"]]
        )
        for name in names:
            try:
                reports[name] = await _sync(connection, name, rebuild)
            except HeadraceError as error:
                if only:
                    raise
                reports[name] = {"problems": [error.message]}
            if not is_quiet:
                _show(name, reports[name])
    return reports


async def _sync(connection: "Connection", name: str, rebuild: bool) -> Any:
    import asyncio

    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeRemainingColumn())
    title = progress.TextColumn("{task.description}", markup=False)
    syncing = asyncio.create_task(
        connection.call("POST", f"/knowledge/{path_part(name)}/sync", rebuild=rebuild)
    )
    console = Console(stderr=True)
    with progress.Progress(
        title, *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task(printable(name), total=None)
        while console.is_terminal and not (await asyncio.wait([syncing], timeout=_POLL_SECONDS))[0]:
            for each in (await connection.call("GET", "/knowledge"))["items"]:
                if each["name"] == name and (now := each["progress"]):
                    doing = f"{printable(name)}: {now['embedded']:,} passages"
                    bar.update(task, description=doing, completed=now["done"], total=now["total"] or None)
        return await syncing


def _show(name: str, report: dict[str, Any]) -> None:
    if "added" in report:
        counts = ", ".join(
            f"{report[what]:,} {what}" for what in ("added", "changed", "removed", "unchanged")
        )
        print(printable(f"{name}: {counts}. Passages embedded: {report['embedded']:,}."))
    for each in report.get("unreadable", ()):
        print(printable(f"  {each['source']} was not read. {each['error']}"))
    for problem in report["problems"]:
        print(printable(f"error: {name}: {problem}"), file=sys.stderr)
