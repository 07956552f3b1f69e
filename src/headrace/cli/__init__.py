"""The `headrace` command. Its modules import the engine lazily, so that help and completion are quick."""

import gc
import io
import sys
from importlib import import_module
from pathlib import Path
from typing import Annotated

import typer

from headrace.common.errors import HeadraceError
from headrace.common.terminal import printable

_MODULES_IN_ORDER_OF_HELP = (
    *(
        "init",
        "serve",
        "simulate",
        "check",
        "doctor",
        "chat",
        "test",
        "eval",
        "importing",
        "backup",
        "cluster",
    ),
    *("runs", "customers", "sessions", "approvals", "handovers", "channels", "knowledge", "keys"),
)


def build() -> typer.Typer:
    app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_options)
    for module in _MODULES_IN_ORDER_OF_HELP:
        app.add_typer(import_module(f"{__name__}.{module}").commands)
    return app


def _options(
    context: typer.Context,
    project: Annotated[Path | None, typer.Option(metavar="DIR", help="The project's folder.")] = None,
    version: Annotated[
        bool,
        typer.Option(
            "--version", help="Print the version.", callback=lambda asked: asked and _show_version()
        ),
    ] = False,
) -> None:
    """Run AI agents that are built as flows."""


def _show_version() -> None:
    from importlib.metadata import version

    print(version("headrace"))
    raise typer.Exit


def main() -> None:
    # Imports and runs create few reference cycles, so the collector's default frequency only wastes time.
    gc.set_threshold(20_000, 20, 20)
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        # On Windows, a pipe has a code page that lacks most letters.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        build()(prog_name="headrace")
    except (HeadraceError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        sys.exit(2 if isinstance(error, HeadraceError) and error.code == "usage" else 1)
    finally:
        gc.freeze()  # Otherwise Python would search every module for garbage as it exits.
