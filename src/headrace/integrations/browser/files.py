"""Stores a task's files (screenshots and downloads, which the server's token can fetch) and its encrypted cookies."""

import os
import re
from typing import Any

from headrace.common.values import pack, unpack
from headrace.engine import ids
from headrace.engine.backend import Backend
from headrace.store.rows import FileRow

_NO_RUN = 0
"""The run id of a file that belongs to no run. Retention does not delete such files."""


def save(engine: Backend, run: int, name: str, media_type: str, content: bytes) -> str:
    """Store a file with the next commit, and return its id. The file is deleted together with its run."""
    id = f"{ids.show(run)}-{os.urandom(8).hex()}"
    engine.journal.put(FileRow(run, id, name, media_type, content))
    return id


async def fetch(engine: Backend, id: str) -> FileRow:
    if found := re.fullmatch(r"([0-7][0-9a-f]{15})-[0-9a-f]{16}", id):
        for row in await engine.store.find(FileRow, ids.read(found[1]), id):
            return row
    raise ids.not_found(id, "file")


class SealedValue:
    """One stored value, encrypted with the master key. `fetch` rejects its id, so the API cannot download it."""

    def __init__(self, engine: Backend, id: str, run: int = _NO_RUN, customer: str | None = None) -> None:
        self._engine = engine
        self._customer = customer
        self._key = (run, f"sealed:{id}")
        self._stored = b""

    @classmethod
    def profile(cls, engine: Backend, name: str) -> "SealedValue":
        """The stored value of a browser profile.

        A profile that is named after a customer is erased with that customer.
        """
        return cls(engine, f"profile:{name}", customer=name)

    async def load(self) -> Any:
        await self._engine.journal.commit()
        for row in await self._engine.store.find(FileRow, *self._key):
            self._stored = self._engine.secrets.keys.unseal(row.content) or b""
        return unpack(self._stored) if self._stored else None

    def save(self, value: Any) -> None:
        if (packed := pack(value)) != self._stored:
            self._stored = packed
            sealed = self._engine.secrets.keys.seal(packed)
            self._engine.journal.put(FileRow(*self._key, "", "", sealed, self._customer))

    def forget(self) -> None:
        self._engine.journal.delete(FileRow, *self._key)
