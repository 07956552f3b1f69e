"""Splits a document into passages, along its structure. Changing this needs a new `index.FORMAT`."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import PurePosixPath

from semantic_text_splitter import TextSplitter

from headrace.common import limits
from headrace.knowledge.content import Content, Piece, as_labels
from headrace.knowledge.readers.document import Document, unreadable
from headrace.knowledge.terms import terms_of

_PASSAGE_BYTES = 1200
"""About 250 tokens, which small models read whole. Bytes follow tokens across scripts better than letters do."""
_HEADING_LENGTH = 200


def split(document: Document, name: str) -> Content:
    """A passage never crosses a heading, a page or a row, and starts with its headings."""
    title = (document.title or "")[:_HEADING_LENGTH]
    stem = PurePosixPath(name).stem
    context = terms_of(title or ("" if stem.isdigit() else stem))
    pieces = []
    for text, headings, page in document.sections:
        path = " > ".join(heading[:_HEADING_LENGTH] for heading in headings if heading != document.title)
        for part in list(_parts(text)) or ([""] if path else []):
            passage = f"{path}\n{part}".strip()
            pieces.append(Piece(passage, page, (context + terms_of(passage)).tobytes()))
            if len(pieces) > limits.DOCUMENT_PASSAGES:
                raise unreadable(f"It has more than {limits.DOCUMENT_PASSAGES:,} passages or rows. Split it.")
    return Content(title, pieces, as_labels(document.metadata), document.links)


def _parts(text: str) -> Iterator[str]:
    """Cut between paragraphs if possible, else between sentences, else between words."""
    # The end of a long paragraph must not share a passage with the next one, whose topic it would drown.
    for is_long, paragraphs in groupby(text.split("\n\n"), lambda each: len(each.encode()) > _PASSAGE_BYTES):
        for block in paragraphs if is_long else ["\n\n".join(paragraphs).strip()]:
            if (size := len(block.encode())) > _PASSAGE_BYTES:
                letters = _PASSAGE_BYTES * len(block) // size
                yield from TextSplitter(letters, overlap=letters // 6).chunks(block)
            elif block:
                yield block
