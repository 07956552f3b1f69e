"""The files in a folder and its subfolders."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.knowledge.content import Content, Entry, Key
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.readers import format_of
from headrace.knowledge.readers.document import unreadable
from headrace.knowledge.types import Progress

_HIDDEN = (".", "~$", "Thumbs.db", "desktop.ini")
"""Word and Excel keep a file that starts with `~$` beside each open one."""


class Folder:
    def __init__(
        self, origin: str, path: Path, *, may_be_missing: bool = False, is_shared: bool = False
    ) -> None:
        """If other machines share the index, a folder that this one lacks must not empty it."""
        self.origin, self._path = origin, path
        self._may_be_missing, self._is_shared = may_be_missing, is_shared

    def listing(self) -> dict[str, str]:
        """The version of each file, by its path inside the folder. This blocks."""
        if self._may_be_missing and not self._path.exists():
            return {}
        files, pending = {}, [""]
        try:
            while pending:
                with os.scandir(self._path / (folder := pending.pop())) as entries:
                    for entry in (each for each in entries if not each.name.startswith(_HIDDEN)):
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(f"{folder}{entry.name}/")
                        elif entry.is_file():
                            # A copy can keep a file's size and mtime, but not its ctime.
                            stat = entry.stat()
                            files[folder + entry.name] = (
                                f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
                            )
        except OSError as error:
            raise unreadable(f"{error.filename} cannot be listed: {error.strerror}.") from None
        return dict(sorted(files.items()))

    async def entries(
        self, versions: Mapping[Key, str], reader: ReaderProcess, progress: Progress
    ) -> AsyncGenerator[Entry, None]:
        if versions and self._is_shared and not self._path.exists():
            raise unreadable("This machine lacks the folder. To remove its documents, leave it empty.")
        files = await asyncio.to_thread(self.listing)
        progress["total"] += len(files)
        for name, version in files.items():
            key = Key(self.origin, os.fsencode(name).decode(errors="replace"))
            yield Entry(
                key, version, None if versions.get(key) == version else await self._read(name, key, reader)
            )

    async def _read(self, name: str, key: Key, reader: ReaderProcess) -> Content:
        try:
            format = format_of(name)
            data = await asyncio.to_thread(self._bytes_of, self._path / name)
        except HeadraceError as error:
            return Content(error=error.message)
        except OSError as error:
            return Content(error=f"{error.strerror}.")
        return await reader.read(data, format, key.source)

    def _bytes_of(self, file: Path) -> bytes:
        if not file.resolve().is_relative_to(self._path.resolve()):
            raise unreadable('It is a link that leads out of its folder. Add that folder to "sources".')
        if file.stat().st_size > limits.DOCUMENT_BYTES:
            raise unreadable(f"It is larger than {limits.DOCUMENT_BYTES // limits.MIB} MiB. Split it.")
        return file.read_bytes()
