"""The files in a folder and its subfolders."""

import asyncio
import os
from collections.abc import AsyncGenerator, Mapping
from pathlib import Path
from typing import NamedTuple

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.knowledge.content import ADDED, Content, Entry, Key
from headrace.knowledge.reader_process import ReaderProcess
from headrace.knowledge.readers import format_of
from headrace.knowledge.readers.document import unreadable
from headrace.knowledge.sources import Gaps
from headrace.knowledge.types import Progress

_HIDDEN = (".", "~$", "Thumbs.db", "desktop.ini")
"""Word and Excel keep a file that starts with `~$` beside each open one."""


class Listing(NamedTuple):
    files: dict[str, str]
    """The version of each file, by its path inside the folder."""
    closed: dict[str, str]
    """Why a folder could not be listed, by its path."""

    @property
    def problem(self) -> str | None:
        if not self.closed:
            return None
        folder, cause = min(self.closed.items())
        return f"{folder or 'It'} cannot be listed: {cause}"


class Folder:
    def __init__(
        self, origin: str, path: Path, *, may_be_missing: bool = False, is_shared: bool = False
    ) -> None:
        """If other machines share the index, a folder that this one lacks must not empty it."""
        self.origin, self._path = f"./{origin}" if origin == ADDED else origin, path
        self._may_be_missing, self._is_shared = may_be_missing, is_shared

    def listing(self) -> Listing:
        """This blocks."""
        listing, pending = Listing({}, {}), [""]
        if self._may_be_missing and not self._path.exists():
            return listing
        while pending:
            try:
                with os.scandir(self._path / (folder := pending.pop())) as entries:
                    for entry in (each for each in entries if not each.name.startswith(_HIDDEN)):
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(f"{folder}{entry.name}/")
                        elif version := _version(entry):
                            listing.files[folder + entry.name] = version
            except OSError as error:
                listing.closed[_as_source(folder)] = f"{error.strerror}."
        return listing

    async def entries(
        self, versions: Mapping[Key, str], reader: ReaderProcess, progress: Progress
    ) -> AsyncGenerator[Entry, None]:
        if versions and self._is_shared and not self._path.exists():
            raise unreadable("This machine lacks the folder. To remove its documents, leave it empty.")
        files, closed = listing = await asyncio.to_thread(self.listing)
        progress["total"] += len(files)
        for name in sorted(files):
            key, version = Key(self.origin, _as_source(name)), files[name]
            yield Entry(
                key, version, None if versions.get(key) == version else await self._read(name, key, reader)
            )
        if listing.problem:
            for key in (key for key in versions if key.source.startswith(tuple(closed))):
                progress["total"] += 1
                yield Entry(key, versions[key], None)
            raise Gaps("unreadable", listing.problem)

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
        size = file.stat().st_size
        if not file.resolve().is_relative_to(self._path.resolve()):
            raise unreadable('It is a link that leads out of its folder. Add that folder to "sources".')
        if size > limits.DOCUMENT_BYTES:
            raise unreadable(f"It is larger than {limits.DOCUMENT_BYTES // limits.MIB} MiB. Split it.")
        return file.read_bytes()


def _version(entry: os.DirEntry[str]) -> str | None:
    """None if it is not a file."""
    try:
        stat = entry.stat() if entry.is_file() else None
    except OSError as error:  # Reading it fails too, and names it.
        return f"error {error.errno}"
    # A copy can keep a file's size and mtime, but not its ctime.
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}" if stat else None


def _as_source(path: str) -> str:
    """Bytes that are not UTF-8 are spelled out, so that two names never become one."""
    return os.fsencode(path).decode(errors="backslashreplace")
