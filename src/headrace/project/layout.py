"""Where things are in a project's folder."""

import os
from pathlib import Path

from headrace.common.errors import HeadraceError

SETTINGS_FILE = "headrace.yaml"
DATA_FOLDER = ".headrace"
EVALS_FOLDER = "evals"


def find_folder(folder: str | os.PathLike[str]) -> Path:
    """Resolve a folder to serve. It need not be a project yet, because the editor can fill an empty one."""
    root = Path(folder).resolve()
    if not root.is_dir():
        raise HeadraceError(
            "usage", f"There is no folder {root}. Create a project with: headrace init {folder}"
        )
    return root


def find_project(folder: str | os.PathLike[str]) -> Path:
    root = find_folder(folder)
    if not any((root / name).exists() for name in (SETTINGS_FILE, "flows", DATA_FOLDER)):
        raise HeadraceError(
            "usage", f"{root} is not a project. Name one with --project, or run: headrace init"
        )
    return root
