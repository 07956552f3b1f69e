"""Compiles the editor into the package, so that a wheel needs no Node."""

import hashlib
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class EditorBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        editor = Path(self.root, "editor")
        built = Path(self.root, "src/headrace/server/static/.sources")
        sources = _digest([*editor.glob("[!.]*.*"), *(editor / "src").rglob("*")])
        if _holds(built, sources):
            return
        npm = shutil.which("npm")
        if npm is None:
            raise RuntimeError("Building the editor needs Node 20.19 or later. Install that, or use a wheel.")
        installed, locked = editor / "node_modules/.locked", _digest([editor / "package-lock.json"])
        if not _holds(installed, locked):
            subprocess.run([npm, "ci", "--include=dev"], cwd=editor, check=True)
            installed.write_text(locked)
        subprocess.run([npm, "run", "build"], cwd=editor, check=True)
        built.write_text(sources)


def _digest(paths: Iterable[Path]) -> str:
    """By content, because neither git nor a source archive keeps the times of files."""
    digest = hashlib.sha256()
    for path in sorted(filter(Path.is_file, paths), key=Path.as_posix):
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def _holds(stamp: Path, digest: str) -> bool:
    return stamp.exists() and stamp.read_text() == digest
