"""The project files that a task may upload to a page."""

from collections.abc import Sequence
from pathlib import Path

from headrace.common.errors import HeadraceError, did_you_mean


class Uploads:
    def __init__(self, root: Path, patterns: Sequence[str]) -> None:
        self._root = root
        self._patterns = patterns

    def names(self) -> list[str]:
        """List the allowed files. Hidden files, such as the key store, and links to files outside are excluded."""
        found = {path for pattern in self._patterns for path in self._root.glob(pattern)}
        return sorted(path.relative_to(self._root).as_posix() for path in found if self._may_upload(path))

    def find(self, name: str) -> Path:
        if name not in (names := self.names()):
            raise HeadraceError("bad_arguments", f'"{name}" may not be uploaded.{did_you_mean(name, names)}')
        return self._root / name

    def _may_upload(self, path: Path) -> bool:
        real = path.resolve()
        if not real.is_file() or not real.is_relative_to(self._root):
            return False
        return not any(part.startswith(".") for part in real.relative_to(self._root).parts)
