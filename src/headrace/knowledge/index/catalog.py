"""The list of a database's indexes. Each has tables of its own, whose names start with its id."""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

import apsw

from headrace.common.errors import HeadraceError
from headrace.knowledge.index import FILE, FORMAT, UNFINISHED_COPY
from headrace.store.database import Database, Statement
from headrace.store.knowledge import INDEXES
from headrace.store.sqlite import Sqlite

_TABLES = ("documents", "labels", "passages", "counts", "codes", "words")
_CACHE_KIB = 32_768


class IndexRow(NamedTuple):
    dimensions: int
    baseline: float
    """The similarity that the model gives to unrelated texts."""
    passages: int
    terms: int
    """These two count only what everyone may find."""
    next_id: int


def index_id(collection: str, model: str) -> str:
    """Another model gives another id, so the vectors of two models never meet."""
    return "knowledge_" + hashlib.sha256(f"{FORMAT}/{collection}/{model}".encode()).hexdigest()[:16]


async def open_file(path: Path) -> Sqlite:
    """A file that is too damaged to open is replaced by an empty one, which a sync fills."""
    try:
        database = Sqlite(path)
    except HeadraceError as error:
        if not isinstance(error.__cause__, apsw.NotADBError | apsw.CorruptError):
            raise
        logging.getLogger("headrace").warning("%s The index is built again.", error.message)
        for suffix in ("-wal", "-shm", ""):
            Path(f"{path}{suffix}").unlink(missing_ok=True)
        database = Sqlite(path)
    await database.transact([(INDEXES.format(**database.types), ())])
    await database.fetch(f"PRAGMA cache_size = -{_CACHE_KIB}", slow=True)  # For the connection that searches.
    return database


async def indexes(database: Database) -> dict[str, str]:
    """The collection of each index, by its id."""
    return dict(await database.fetch("SELECT id, collection FROM knowledge_indexes"))


async def drop(database: Database, id: str) -> None:
    drops = [(f"DROP TABLE IF EXISTS {id}_{table}", ()) for table in _TABLES]
    await database.transact([("DELETE FROM knowledge_indexes WHERE id = ?", (id,)), *drops])


async def erase_customer(database: Database, data_folder: Path, customers: list[str]) -> None:
    """Erase their passages from a cluster's indexes, and from every index file, such as shadow mode's."""
    await _erase(database, customers)
    for path in data_folder.rglob(UNFINISHED_COPY):
        path.unlink(missing_ok=True)
    for path in data_folder.rglob(FILE):
        file = await open_file(path)
        try:
            await _erase(file, customers)
            await file.purge()
        finally:
            await file.close()


async def _erase(database: Database, customers: list[str]) -> None:
    statements: list[Statement] = []
    for id in await indexes(database):
        theirs = f"SELECT id FROM {id}_documents WHERE customer = ?"
        for customer in filter(None, customers):
            statements += [
                (f"DELETE FROM {id}_passages WHERE document IN ({theirs})", (customer,)),
                (f"DELETE FROM {id}_labels WHERE document IN ({theirs})", (customer,)),
                (f"DELETE FROM {id}_documents WHERE customer = ?", (customer,)),
            ]
    if statements:
        await database.transact(statements)
