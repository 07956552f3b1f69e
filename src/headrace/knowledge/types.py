"""What searches and syncs return, as flows and the API show it."""

from typing_extensions import TypedDict


class Passage(TypedDict):
    text: str
    source: str
    """The path inside the collection, or the URL."""
    title: str
    page: int | None
    score: float
    """From 0 to 1, relative to the best that this search found."""


class ExplainedPassage(Passage):
    words: float
    """The share of the question's words that it has. Rare ones count for more."""
    meaning: float
    """How close its meaning is, from 0 for an unrelated text to 1."""
    matched: list[str]
    """The question's words that it has."""


class Findings(TypedDict):
    passages: list[ExplainedPassage]
    rejected: list[ExplainedPassage]
    """If there are fewer passages than were asked for: the next best, which were not relevant enough."""


class Unreadable(TypedDict):
    source: str
    error: str


class SyncReport(TypedDict):
    added: int
    changed: int
    removed: int
    unchanged: int
    embedded: int
    """How many passages the model was asked to embed."""
    unreadable: list[Unreadable]
    problems: list[str]
    """Why a folder or site could not be read in full. What was not read stays as it was."""


class Progress(TypedDict):
    """In documents. The total grows while a site is crawled."""

    done: int
    total: int
    embedded: int
    """Passages so far, which also shows progress within a long document."""


class CollectionSummary(TypedDict):
    name: str
    embeddings: str
    sources: list[str]
    documents: int
    passages: int
    unreadable: int
    progress: Progress | None
    """Null unless it is being indexed."""
    problems: list[str]


class DocumentSummary(TypedDict):
    id: int
    origin: str
    """Its folder or site, or `added` if it was uploaded or added by a flow."""
    source: str
    customer: str | None
    title: str
    passages: int
    error: str | None
