"""Reads a file's bytes into text or rows. The work may be slow, so never do it on the event loop."""

from importlib import import_module
from pathlib import PurePosixPath

from headrace.common.errors import HeadraceError
from headrace.knowledge.readers.document import Document, unreadable

_READERS = {
    ".pdf": "pdf:read_pdf",
    ".docx": "word:read_docx",
    ".html": "html:read_html",
    ".htm": "html:read_html",
    ".md": "text:read_markdown",
    ".markdown": "text:read_markdown",
    ".txt": "text:read_text",
    ".csv": "tables:read_csv",
    ".tsv": "tables:read_csv",
    ".xlsx": "tables:read_xlsx",
}
"""Each reader is imported on first use, with its library."""
_SUFFIXES = {
    "application/pdf": ".pdf",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": ".docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": ".xlsx",
    "application/xhtml+xml": ".html",
    "text/html": ".html",
    "text/markdown": ".md",
    "text/plain": ".txt",
    "text/csv": ".csv",
}


def format_of(name: str, media_type: str = "") -> str:
    """The suffix that stands for a file's format. Its name decides, and else its media type."""
    suffix = PurePosixPath(name).suffix.lower()
    if known := suffix if suffix in _READERS else _SUFFIXES.get(media_type):
        return known
    raise unreadable("It is not a PDF, DOCX, HTML, Markdown, text, CSV or XLSX file.")


def read(content: bytes, format: str) -> Document:
    """Raises HeadraceError `unreadable`, with the cause."""
    module, _, function = _READERS[format].partition(":")
    reader = getattr(import_module(f"{__name__}.{module}"), function)
    try:
        document: Document = reader(content)
    except HeadraceError:
        raise
    except Exception as error:  # Each library has errors of its own for a damaged file.
        cause = str(error).rstrip(".") or type(error).__name__
        raise unreadable(f"It is damaged, or not a {format[1:].upper()} file ({cause:.200}).") from None
    return document
