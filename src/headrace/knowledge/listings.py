"""What a collection holds, for the API."""

from typing import TYPE_CHECKING, cast

from headrace.common.errors import HeadraceError
from headrace.knowledge.content import ADDED, Key
from headrace.knowledge.service import Knowledge
from headrace.knowledge.types import CollectionSummary, DocumentSummary

if TYPE_CHECKING:
    from headrace.knowledge.index.base import Index

_FIELDS = ("id", "origin", "source", "customer", "title", "passages", "error")
_COLUMNS = ", ".join(_FIELDS).replace("customer", "NULLIF(customer, '')")


async def summary(knowledge: Knowledge, name: str) -> CollectionSummary:
    found: CollectionSummary = {
        "name": name,
        "embeddings": knowledge.settings(name).embeddings or "",
        "sources": [],
        "documents": 0,
        "passages": 0,
        "unreadable": 0,
        "progress": None,
        "problems": [],
    }
    try:
        collection = await knowledge.collection(name)
    except HeadraceError as error:  # One collection's settings must not hide the others.
        return {**found, "problems": [error.message]}
    if await collection.index.row():
        sql = "SELECT COUNT(*), CAST(COALESCE(SUM(passages), 0) AS BIGINT), COUNT(error) FROM {t}_documents"
        [(found["documents"], found["passages"], found["unreadable"])] = await collection.index.read(sql)
    return {
        **found,
        "embeddings": knowledge.model(name),
        "sources": [source.origin for source in collection.sources if source.origin != ADDED],
        "progress": collection.progress,
        "problems": list(dict.fromkeys(collection.problems.values())),
    }


async def documents(
    index: "Index", limit: int, before: int, *, only_unreadable: bool
) -> list[DocumentSummary]:
    """The most recently indexed first."""
    where = "id < ? AND error IS NOT NULL" if only_unreadable else "id < ?"
    sql = f"SELECT {_COLUMNS} FROM {{t}}_documents WHERE {where} ORDER BY id DESC LIMIT ?"
    rows = await index.read(sql, (before, limit)) if await index.row() else []
    return [cast(DocumentSummary, dict(zip(_FIELDS, row, strict=True))) for row in rows]


async def keys(index: "Index", source: str, customer: str) -> list[Key]:
    """The indexed documents with this source."""
    sql = f"SELECT {', '.join(Key._fields)} FROM {{t}}_documents WHERE customer = ? AND source = ?"
    return [Key(*row) for row in await index.read(sql, (customer, source))] if await index.row() else []
