from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.common import HERE, ProjectOption, run
from headrace.cli.progress import progress
from headrace.common.errors import HeadraceError
from headrace.project.layout import DATA_FOLDER, find_project

commands = typer.Typer()
_WHAT_FOLLOWS = (
    "Before a run from the backup acts, it becomes uncertain until you say whether it has acted since. "
    "After the next start, see: headrace runs --status uncertain"
)


@commands.command()
def backup(file: Path, project: ProjectOption = HERE) -> None:
    """Write a consistent copy of the database. A server may be running."""
    from headrace.operations import backups
    from headrace.project.data_folder import DataFolder
    from headrace.project.folder import Project

    if file.exists():
        raise HeadraceError("usage", f"{file} exists already. Choose another name.")
    root = find_project(project)
    if Project(root).settings.cluster:
        raise HeadraceError("usage", "A cluster's data is in PostgreSQL. Back it up there, as with pg_dump.")
    with progress("Copying the database"):
        run(backups.back_up(DataFolder(root / DATA_FOLDER), file))
    print(f"Wrote {file}.")


@commands.command()
def restore(
    file: Annotated[Path | None, typer.Argument(help="On a cluster, none: restore PostgreSQL first.")] = None,
    project: ProjectOption = HERE,
) -> None:
    """Go back to a backup, without repeating what has happened since. Stop the server first."""
    from headrace.operations import backups
    from headrace.project.data_folder import DataFolder
    from headrace.project.folder import Project
    from headrace.runtime import require_cluster_extra

    opened = Project(find_project(project))
    opened.require_settings()
    if opened.settings.cluster:
        if file:
            raise HeadraceError(
                "usage", "Restore a cluster's data in PostgreSQL. Then run this with no file."
            )
        require_cluster_extra()
        from headrace.cluster.restoring import note_restore

        print(f"Noted the restore, with {run(note_restore(opened))} unfinished runs. {_WHAT_FOLLOWS}")
        return
    if file is None:
        raise HeadraceError("usage", "Name the backup: headrace restore FILE")
    with progress("Restoring the database"):
        restored = run(backups.restore(DataFolder(opened.root / DATA_FOLDER), file))
    print(f"Restored {file}, with {restored.unfinished} unfinished runs. {_WHAT_FOLLOWS}")
    if restored.replaced:
        print(f"The database that it replaced is now {restored.replaced}.")
