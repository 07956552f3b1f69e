"""Scenario tests and shadow mode have their own data, which starts as a copy of the project's knowledge."""

from pathlib import Path

from headrace.knowledge.index import FILE, UNFINISHED_COPY
from headrace.store.database import Database
from headrace.store.knowledge import DocumentRow
from headrace.store.sql import pages, writes
from headrace.store.sqlite import Sqlite


async def copy_index(project_data: Path, data: Path) -> None:
    """Then nothing is embedded again, and a scenario finds the pages of a site without fetching them."""
    if (project_data / FILE).exists() and not (data / FILE).exists():
        draft, index = data / UNFINISHED_COPY, Sqlite(project_data / FILE)
        try:
            draft.unlink(missing_ok=True)
            await index.backup(draft)
            draft.replace(data / FILE)
        finally:
            draft.unlink(missing_ok=True)
            await index.close()


async def copy_documents(project_data: Path, target: Database) -> None:
    """Shadow mode adds no documents itself, and should answer as the project does."""
    if (path := project_data / "headrace.db").exists():
        source = Sqlite(path)
        try:
            await target.transact([("DELETE FROM documents", ())])
            if await source.fetch("SELECT 1 FROM sqlite_schema WHERE name = 'documents'"):
                async for rows in pages(source, DocumentRow):
                    await target.transact(writes(rows))
        finally:
            await source.close()
