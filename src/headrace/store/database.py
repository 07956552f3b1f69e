"""The interface that the queries need from a database driver. SQL uses `?` for parameters."""

from collections.abc import Sequence
from typing import Any, Protocol

Statement = tuple[str, Sequence[Any]]


class Database(Protocol):
    types: dict[str, str]
    """The dialect's words for the schema's `{id}`, `{integer}`, `{real}` and `{blob}`."""

    async def fetch(
        self, sql: str, parameters: Sequence[Any] = (), *, slow: bool = False
    ) -> list[tuple[Any, ...]]:
        """`slow` marks a query that may read many rows, and so must not hold up the event loop."""

    async def transact(self, statements: Sequence[Statement]) -> None:
        """All or nothing, and on disk when this returns. Raises HeadraceError `unavailable` if not."""

    async def purge(self) -> None:
        """Erase what remains of deleted rows in the database's files, where the driver can."""

    async def close(self) -> None: ...
