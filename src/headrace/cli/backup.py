from pathlib import Path

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.progress import progress
from headrace.errors import HeadraceError
from headrace.layout import DATA_FOLDER, find_project

commands = typer.Typer()


@commands.command()
def backup(file: Path, project: ProjectOption = HERE) -> None:
    """Write a consistent copy of the database. A server may be running."""
    if file.exists():
        raise HeadraceError("usage", f"{file} exists already. Choose another name.")
    with progress("Copying the database"):
        run(_copy(find_project(project), file))
    print(f"Wrote {file}.")


async def _copy(root: Path, target: Path) -> None:
    from headrace.data_folder import DataFolder
    from headrace.project import Project
    from headrace.store.sqlite import Sqlite

    if Project(root).settings.cluster:
        raise HeadraceError("usage", "A cluster's data is in PostgreSQL. Back it up there, as with pg_dump.")
    database = Sqlite(DataFolder(root / DATA_FOLDER).database)
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f"{target.name}.partial")
        partial.unlink(missing_ok=True)
        partial.touch(mode=0o600)
        await database.backup(partial)
        partial.replace(target)
    finally:
        await database.close()
