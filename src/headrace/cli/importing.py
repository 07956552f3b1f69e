from pathlib import Path
from typing import Annotated
from urllib.parse import quote

import typer

from headrace.cli.common import HERE, JsonOption, ProjectOption, call, print_json
from headrace.cli.progress import progress
from headrace.common.terminal import printable

commands = typer.Typer()


@commands.command("import")
def import_flows(
    file: Annotated[Path, typer.Argument(help="A Node-RED or MachinaOs export, or a MindedJS folder.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace files of the same name.")] = False,
    rename: Annotated[bool, typer.Option("--rename", help="Number flows whose names are taken.")] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the report, and write nothing.")] = False,
    as_json: JsonOption = False,
    project: ProjectOption = HERE,
) -> None:
    """Translate another system's flows into this project. It reports what differs, and runs nothing."""
    from headrace.importers import import_path, writing
    from headrace.project.folder import Project

    target = Project(project)
    target.require_settings()
    taken = [path.stem for path in (target.root / "flows").rglob("*")] if rename else []
    with progress("Importing"):
        bundle = import_path(file, target, taken)
    files = [*bundle.files] if dry_run else writing.write(bundle, overwrite=overwrite)
    keys = [] if dry_run else [*bundle.secrets]
    for name in keys:
        call(project, "PUT", f"/keys/{quote(name, safe='')}", {"value": bundle.secrets[name]})
    if as_json:
        print_json({"format": bundle.format, "files": files, "keys": keys, "report": bundle.report.as_json()})
        return
    print(printable(f"{'Would write' if dry_run else 'Wrote'} {', '.join(files)}, from {bundle.format}."))
    if keys:
        print(f"Put {', '.join(keys)} in the key store.")
    print(printable(str(bundle.report)))
