from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import Base64Bytes, Field
from typing_extensions import TypedDict

from headrace.common import limits
from headrace.common.errors import HeadraceError
from headrace.config.knowledge import FOLDER, CollectionName
from headrace.knowledge import listings
from headrace.knowledge.content import ADDED, EVERYONE, Owner
from headrace.knowledge.readers import format_of
from headrace.knowledge.service import Knowledge
from headrace.knowledge.types import CollectionSummary, DocumentSummary, Findings, SyncReport
from headrace.server.api.common import Body, Items, Json, Limit, Page, TheAgent, api_router, page

router = api_router("knowledge")
_NO_ID = 2**62
_UPLOAD_SECONDS = 10


async def _knowledge(agent: TheAgent) -> Knowledge:
    return agent.engine.service(Knowledge)


TheKnowledge = Annotated[Knowledge, Depends(_knowledge)]
Customer = Annotated[str, Field(min_length=1, max_length=limits.KEY_LENGTH)]


class NewDocument(Body):
    source: str
    """The file's name, which also tells its format. It replaces an earlier upload of that name."""
    data: Base64Bytes
    customer: Customer | None = None
    """The only customer who can find it."""
    metadata: dict[str, Any] = Field(default_factory=dict)


class StoredDocument(TypedDict):
    source: str
    passages: int


class Question(Body):
    query: str
    limit: int = Field(default=5, ge=1, le=100)
    filter: dict[str, Any] = Field(default_factory=dict, max_length=100)
    customer: Customer | None = None
    """Search this customer's documents too."""


@router.get("/knowledge")
async def list_collections(knowledge: TheKnowledge) -> Json[Items[CollectionSummary]]:
    return Json({"items": [await listings.summary(knowledge, name) for name in await knowledge.names()]})


@router.get("/knowledge/{name}/documents")
async def list_documents(
    knowledge: TheKnowledge,
    name: str,
    unreadable: bool = False,
    cursor: Annotated[str, Query(pattern=r"^[0-9]{0,18}$")] = "",
    limit: Limit = 50,
) -> Json[Page[DocumentSummary]]:
    """The most recently indexed first. With `unreadable`, only those that could not be read."""
    index = (await knowledge.collection(name)).index
    found = await listings.documents(index, limit + 1, int(cursor or _NO_ID), only_unreadable=unreadable)
    return page(found, limit, lambda document: document, lambda document: str(document["id"]))


@router.post("/knowledge/{name}/documents")
async def upload_document(
    agent: TheAgent, knowledge: TheKnowledge, name: CollectionName, document: NewDocument
) -> Json[StoredDocument]:
    """Stores a document, and makes the collection if it is new. A long one is still being indexed afterwards."""
    source, owner = document.source, _owner(document.customer)
    try:
        format = format_of(source)
    except HeadraceError as error:
        raise HeadraceError(error.code, f"{source} cannot be read. {error.message}") from None
    index = (await knowledge.collection(name, may_be_new=True)).index
    for key in await listings.keys(index, source, owner.customer):
        if key.origin != ADDED:
            raise HeadraceError("conflict", f"{source} is in {key.origin} already. Replace it there.")
    passages = await knowledge.add(
        name, source, document.data, format, metadata=document.metadata, owner=owner, patience=_UPLOAD_SECONDS
    )
    with suppress(OSError):  # The folder only tells `headrace check` of the collection, and may be read-only.
        (agent.project.root / FOLDER / name).mkdir(parents=True, exist_ok=True)
    return Json({"source": source, "passages": passages})


@router.delete("/knowledge/{name}/documents")
async def remove_document(
    knowledge: TheKnowledge, name: str, source: str, customer: str = ""
) -> Json[Items[str]]:
    """Removes a document that was uploaded or added by a flow, and lists its source."""
    keys = await listings.keys((await knowledge.collection(name)).index, source, customer)
    if not (added := [key for key in keys if key.origin == ADDED]):
        if keys:
            raise HeadraceError("conflict", f"{source} comes from {keys[0].origin}. Remove it there.")
        raise HeadraceError("not_found", f'There is no document "{source}".')
    for key in added:
        await knowledge.remove(name, key)
    return Json({"items": [source]})


@router.post("/knowledge/{name}/search")
async def search_collection(knowledge: TheKnowledge, name: str, question: Question) -> Json[Findings]:
    """What `searchKnowledge` would find, and why."""
    owner = _owner(question.customer)
    return Json(await knowledge.search(name, question.query, question.limit, question.filter, owner))


@router.post("/knowledge/{name}/sync")
async def sync_collection(knowledge: TheKnowledge, name: str, rebuild: bool = False) -> Json[SyncReport]:
    """Reads every source now, and answers when the index is up to date. `rebuild` embeds everything again."""
    return Json(await knowledge.sync(name, rebuild=rebuild))


def _owner(customer: str | None) -> Owner:
    return Owner(customer, 1) if customer else EVERYONE
