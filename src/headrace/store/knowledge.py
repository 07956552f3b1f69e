"""Documents that were uploaded, or added by a flow. A search index is only a copy of them."""

from typing import NamedTuple

from headrace.store.database import Database
from headrace.store.tables import table

INDEXES = """
    CREATE TABLE IF NOT EXISTS knowledge_indexes (
        id TEXT PRIMARY KEY, collection TEXT NOT NULL, dimensions {integer} NOT NULL, baseline {real} NOT NULL,
        passages {integer} NOT NULL, terms {integer} NOT NULL, next_id {integer} NOT NULL
    )
"""
"""A cluster lists its indexes here. One process keeps this table in its index file."""

MIGRATION = f"""
    CREATE TABLE documents (
        customer TEXT NOT NULL, is_verified {{integer}} NOT NULL, collection TEXT NOT NULL, source TEXT NOT NULL,
        version TEXT NOT NULL, format TEXT NOT NULL, title TEXT, metadata {{blob}} NOT NULL,
        content {{blob}} NOT NULL, PRIMARY KEY (customer, is_verified, collection, source)
    );
    CREATE INDEX documents_by_collection ON documents (collection);
    {INDEXES}
"""


@table("documents", key=4, customer=("customer",), packed=("metadata", "content"))
class DocumentRow(NamedTuple):
    customer: str
    """Empty if everyone may find it."""
    is_verified: int
    collection: str
    source: str
    version: str
    format: str
    title: str | None
    metadata: bytes
    content: bytes


async def has_documents(database: Database) -> bool:
    return bool(await database.fetch("SELECT 1 FROM documents LIMIT 1"))
