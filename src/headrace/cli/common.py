"""What commands share: their options, their event loop, and how they print."""

import getpass
import json
import sys
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

import typer

from headrace.cli.progress import progress
from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

T = TypeVar("T")


def named_project(context: typer.Context, given: Path | None = None) -> Path:
    """`--project` may stand before or after any part of a command."""
    level: Any = context
    while given is None and level:
        given, level = level.params.get("project"), level.parent
    return Path(given or ".")


def path_part(name: str) -> str:
    """An id or a name, as one part of a request's path."""
    if not name:
        raise HeadraceError("usage", "The id or name is empty.")
    return quote(name, safe="").replace(".", "%2E")


IdArgument = Annotated[str, typer.Argument(metavar="ID", callback=path_part)]
ProjectOption = Annotated[
    Path,
    typer.Option(
        "--project", metavar="DIR", callback=named_project, help="The project's folder.  [default: .]"
    ),
]
CustomerOption = Annotated[str | None, typer.Option(metavar="ID", help="Only this customer's.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
LimitOption = Annotated[int, typer.Option(metavar="N", help="List at most so many.")]
CursorOption = Annotated[str | None, typer.Option(help="Continue where an earlier listing ended.")]
ByOption = Annotated[
    str | None, typer.Option(metavar="NAME", help="Who does it.  [default: your login name]")
]
HERE: Any = None
"""The default of a ProjectOption, which its callback replaces."""


def run(work: Coroutine[Any, Any, T]) -> T:
    from headrace.tools.calling import use_own_loop

    use_own_loop()
    if sys.platform == "win32":
        import asyncio

        return asyncio.run(work)
    import uvloop

    return uvloop.run(work)


def call(
    project: Path, method: str, path: str, body: Any = None, *, runs_flows: bool = False, **query: Any
) -> Any:
    """One request to the project's API."""
    from headrace.cli.connection import connect

    async def once() -> Any:
        async with connect(project, runs_flows=runs_flows) as connection:
            return await connection.call(method, path, body, **query)

    with progress("Working"):
        return run(once())


def login_name() -> str | None:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return None


def parse_json(text: str, option: str) -> Any:
    """JSON from an option: as given, from `@file`, or from standard input for `-`."""
    from headrace.common.values import from_json

    try:
        if text == "-":
            return from_json(sys.stdin.buffer.read())
        return from_json(Path(text[1:]).read_bytes() if text.startswith("@") else text)
    except (OSError, ValueError) as error:
        raise HeadraceError(
            "usage", f"{option} needs JSON, such as '{{\"a\": 1}}' or '\"text\"': {error}"
        ) from None


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, ensure_ascii=False))


def print_listing(listing: Mapping[str, Any], columns: Sequence[str], as_json: bool, empty: str) -> None:
    if as_json:
        print_json(listing)
    elif not listing["items"]:
        print(empty)
    else:
        rows = [
            list(columns),
            *([_cell(item.get(column)) for column in columns] for item in listing["items"]),
        ]
        print("\n".join(table_lines(rows)))
        if listing.get("next"):
            print(f"More with: --cursor {listing['next']}")


def table_lines(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]


def _cell(value: Any) -> str:
    text = "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
    return " ".join(printable(text).split())
