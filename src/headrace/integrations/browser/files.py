"""What a task stores beside its run's log: files that anyone with the token may fetch, and sealed cookies."""

import os
import re
from typing import Any

from headrace.common.values import pack, unpack
from headrace.engine import ids
from headrace.engine.backend import Backend
from headrace.store.rows import FileRow

_OF_NO_RUN = 0
"""Retention leaves these alone."""


def keep(engine: Backend, run: int, name: str, media_type: str, content: bytes) -> str:
    """Returns the file's id. It is stored with the next commit, and removed with its run."""
    id = f"{ids.show(run)}-{os.urandom(8).hex()}"
    engine.journal.put(FileRow(run, id, name, media_type, content))
    return id


async def fetch(engine: Backend, id: str) -> FileRow:
    if found := re.fullmatch(r"([0-7][0-9a-f]{15})-[0-9a-f]{16}", id):
        for row in await engine.store.find(FileRow, ids.read(found[1]), id):
            return row
    raise ids.not_found(id, "file")


class Sealed:
    """One value under the master key. Its id is none that `fetch` accepts."""

    def __init__(self, engine: Backend, id: str, run: int = _OF_NO_RUN, customer: str | None = None) -> None:
        self._engine = engine
        self._customer = customer
        self._key = (run, f"sealed:{id}")
        self._stored = b""

    @classmethod
    def profile(cls, engine: Backend, name: str) -> "Sealed":
        """One that is named after a customer is erased with them."""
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
