"""A document as it is indexed."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from msgspec import Struct

from headrace.common.values import to_text

ADDED = "added"
"""The origin of documents that are uploaded, or added by a flow. Any other is a folder or a site."""
Labels = dict[str, list[str]]
_LABEL_LENGTH = 300


class Owner(NamedTuple):
    """Who may find a document. Without a customer, everyone may."""

    customer: str = ""
    is_verified: int = 0
    """A caller who only names a session is kept apart from the verified customer with the same id."""


EVERYONE = Owner()


class Key(NamedTuple):
    origin: str
    source: str
    customer: str = ""
    is_verified: int = 0


class Piece(Struct, array_like=True, gc=False):
    """A passage that is not embedded yet."""

    text: str
    page: int | None
    terms: bytes


class Content(Struct):
    title: str = ""
    pieces: list[Piece] = []
    labels: Labels = {}
    links: list[str] = []
    error: str | None = None
    """Why the document could not be read."""


class Entry(NamedTuple):
    """A document that a source has."""

    key: Key
    version: str
    """Changes whenever the document may have."""
    content: Content | None
    """None if the indexed document is to stay as it is."""


def as_labels(fields: Mapping[str, Any]) -> Labels:
    """Metadata or a filter, in the form in which they are compared: each value as a list of texts."""
    return {
        name[:_LABEL_LENGTH]: [
            to_text(each)[:_LABEL_LENGTH]
            for each in (value if isinstance(value, list) else [value])
            if not isinstance(each, dict | list | None)
        ]
        for name, value in fields.items()
    }
