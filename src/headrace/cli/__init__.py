"""The `headrace` command. Each module with a `commands` app adds its commands, and imports the engine only to run."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from headrace.errors import HeadraceError


def build() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_options)
    for module in pkgutil.iter_modules(__path__):
        if commands := getattr(import_module(f"{__name__}.{module.name}"), "commands", None):
            app.add_typer(commands)
    return app


def _options(
    context: typer.Context,
    project: Annotated[Path | None, typer.Option(metavar="DIR", help="The project's folder.")] = None,
    version: Annotated[
        bool, typer.Option("--version", callback=lambda asked: asked and _show_version())
    ] = False,
) -> None:
    """Run AI agents that are built as flows."""


def _show_version() -> None:
    from importlib.metadata import version

    print(version("headrace"))
    raise typer.Exit


def main() -> None:
    try:
        build()(prog_name="headrace")
    except HeadraceError as error:
        print(f"error: {error.message}", file=sys.stderr)
        sys.exit(2 if error.code == "usage" else 1)
