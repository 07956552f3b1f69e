"""What every reader returns."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from headrace.common.errors import HeadraceError


class Section(NamedTuple):
    """The text under one heading, on one page, or in one row of a sheet."""

    text: str
    headings: tuple[str, ...] = ()
    """Outermost first."""
    page: int | None = None


@dataclass
class Document:
    sections: list[Section]
    title: str | None = None
    rows: list[dict[str, Any]] | None = None
    """Set for CSV and XLSX: each row by its column names."""
    metadata: dict[str, Any] = field(default_factory=dict)
    """A Markdown file's front matter."""
    links: list[str] = field(default_factory=list)
    """An HTML page's links, as they are written."""

    @property
    def text(self) -> str:
        """All of the text, with headings marked as in Markdown."""
        parts: list[str] = []
        before: tuple[str, ...] = ()
        for text, headings, _ in self.sections:
            levels = range(1, len(headings) + 1)
            parts += [f"{'#' * n} {headings[n - 1]}" for n in levels if headings[:n] != before[:n]]
            parts.append(text)
            before = headings
        return "\n\n".join(filter(None, parts))


def unreadable(cause: str) -> HeadraceError:
    return HeadraceError("unreadable", cause)
