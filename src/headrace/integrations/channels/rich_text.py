"""Reads Markdown as plain text with styled ranges, which is as much as a chat platform can show."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple
from unicodedata import combining, east_asian_width

from markdown_it import MarkdownIt
from markdown_it.rules_block.table import escapedSplit
from markdown_it.token import Token

Style = Literal["bold", "italic", "strikethrough", "code", "pre"]

# Raw HTML stays text. So does a link's definition, which would vanish if nothing referred to it.
_PARSER = MarkdownIt("js-default", {"maxNesting": 20}).disable("reference")
_PLAIN = re.compile(r"[^\W\d_][^\\`*_~\[<&\n\r\0]*")
_STYLES: dict[str, Style] = {"strong": "bold", "em": "italic", "s": "strikethrough"}
_PUBLIC_URL = re.compile(r"https?://([a-z0-9-]{1,63}\.){1,6}[a-z]{2,24}([/?#][\w!#-;=?@~]{0,400})?", re.ASCII)
"""Only such an address may hide behind a label. Telegram refuses others, and `tg://user` would ping someone."""
_BREAK_IN_CELL = re.compile("<br ?/?>")
_LINE_END, _BLANK_LINE = re.compile(r"\r\n?|\n"), re.compile(r"\n\r?\n")
_PHONE_COLUMNS = 36
_SPARE_CELLS = 1000
_LONGEST_REPEATED_HEADING = 60


class Span(NamedTuple):
    text: str
    styles: tuple[Style, ...] = ()
    url: str | None = None


class Mark(NamedTuple):
    """A range that has a style or is a link."""

    start: int
    end: int
    styles: tuple[Style, ...]
    url: str | None


class RichText(NamedTuple):
    text: str
    marks: Sequence[Mark] = ()
    """In order, and none overlaps another."""

    def cut(self, start: int, end: int) -> "RichText":
        marks = []
        for index in range(bisect_right(self.marks, start, key=lambda mark: mark.end), len(self.marks)):
            if (mark := self.marks[index]).start >= end:
                break
            marks.append(mark._replace(start=max(mark.start, start) - start, end=min(mark.end, end) - start))
        return RichText(self.text[start:end], marks)

    def spans(self) -> Iterator[Span]:
        """The whole text, marked or not."""
        position = 0
        for mark in self.marks:
            if position < mark.start:
                yield Span(self.text[position : mark.start])
            yield Span(self.text[mark.start : mark.end], mark.styles, mark.url)
            position = mark.end
        if position < len(self.text):
            yield Span(self.text[position:])


def parse(markdown: str) -> RichText:
    if _PLAIN.fullmatch(markdown):  # The parser costs more than all else that a short answer needs.
        return RichText(markdown)
    return _parse(markdown)


@lru_cache(maxsize=8)  # The outbox formats a message again for each of its parts.
def _parse(markdown: str) -> RichText:
    if not (tokens := tokens_of(markdown, _PARSER)):
        return RichText(markdown)
    spans = _Blocks(markdown, iter(tokens)).spans
    marks, position = [], 0
    for span in spans:
        if span.text and (span.styles or span.url):
            marks.append(Mark(position, position + len(span.text), span.styles, span.url))
        position += len(span.text)
    text = "".join(span.text for span in spans)
    return RichText(text, marks) if text.strip() else RichText(markdown)


def tokens_of(markdown: str, parser: MarkdownIt) -> list[Token] | None:
    """None for a text that must be shown as it is written."""
    # The parser fills up a table's short rows, so a small text could give a huge table.
    paragraphs = (_LINE_END.split(each) for each in _BLANK_LINE.split(markdown) if "|" in each)
    cells = sum(len(lines) * max(line.count("|") for line in lines) for lines in paragraphs)
    if cells > len(markdown) + _SPARE_CELLS:
        return None
    tokens = parser.parse(markdown)
    drops_text = any(token.level >= parser.options["maxNesting"] - 1 for token in tokens)
    return None if drops_text else tokens


class _Blocks:
    """Lays out paragraphs, lists, quotes and tables as lines."""

    def __init__(self, markdown: str, tokens: Iterator[Token]) -> None:
        self.spans: list[Span] = []
        self._source = _LINE_END.split(markdown)
        self._margins: list[str] = []
        """What each open list item or quote puts before the next line."""
        self._gap = ""
        for token in tokens:
            self._add(token, tokens)

    def _add(self, token: Token, rest: Iterator[Token]) -> None:
        match token.type:
            case "paragraph_open":
                self._write(_inline(next(rest)), "\n" if token.hidden else "\n\n")
            case "heading_open":
                self._write(_inline(next(rest), "bold"))
            case "fence" | "code_block":
                self._write([Span(token.content.strip("\n"), ("pre",))])
            case "hr":
                self._write([Span("———")])
            case "table_open":
                self._write(_table(list(self._rows(rest))))
            case "blockquote_open":
                self._margins.append("> ")
            case "list_item_open":
                self._margins.append(f"{token.info}{token.markup} " if token.info else "• ")
            case "blockquote_close" | "list_item_close":
                if self._margins[-1].strip("> "):  # An empty item, such as the answer "42."
                    self._write([], "\n")
                self._margins.pop()
            case "bullet_list_close" | "ordered_list_close" if not self._margins:
                self._gap = "\n\n"

    def _write(self, spans: list[Span], gap_after: str = "\n\n") -> None:
        self.spans.append(Span(self._gap + "".join(self._margins)))
        self._margins = [each if each == "> " else " " * len(each) for each in self._margins]
        new_line = Span("\n" + "".join(self._margins))
        self.spans += [new_line if span == _NEW_LINE else span for span in spans]
        self._gap = gap_after

    def _rows(self, tokens: Iterator[Token]) -> Iterator[list[list[Span]]]:
        while (token := next(tokens)).type != "table_close":
            if token.type == "tr_open":
                row: list[list[Span]] = []
                line = self._source[token.map[0]] if token.map else ""
            elif token.type == "inline":
                row.append(
                    [span._replace(text=_BREAK_IN_CELL.sub(" ", span.text)) for span in _inline(token)]
                )
            elif token.type == "tr_close":
                # The parser drops the cells that have no heading.
                surplus = escapedSplit(line.lstrip("> \t").removeprefix("|"))[len(row) :]
                row[-1] += [Span(f" | {cell.strip()}") for cell in surplus if cell.strip()]
                yield row


_NEW_LINE = Span("\n")


def _inline(parent: Token, *outer: Style) -> list[Span]:
    spans, styles = [], [*outer]
    tokens = iter(parent.children or ())
    for token in tokens:
        if token.tag in _STYLES and token.nesting > 0:
            styles.append(_STYLES[token.tag])
        elif token.tag in _STYLES:
            styles.pop()
        elif token.tag == "br":
            spans.append(_NEW_LINE)
        elif token.type == "code_inline":
            spans.append(Span(token.content, ("code",)))
        elif token.type == "link_open":
            label = "".join(_label(tokens))
            url = label if token.markup == "autolink" else str(token.attrs["href"])
            spans.append(_link(label, url, styles))
        elif token.type == "image":
            spans.append(_link("".join(_label(iter(token.children or ()))), str(token.attrs["src"]), styles))
        else:
            spans.append(Span(token.content, tuple(dict.fromkeys(styles))))
    return spans


def _label(tokens: Iterator[Token]) -> Iterator[str]:
    for token in tokens:
        if token.type == "link_close":
            return
        yield " " if token.tag == "br" else token.content


def _link(label: str, url: str, styles: list[Style]) -> Span:
    if not (label.strip() and url) or url.removeprefix("mailto:") == label:
        return Span(label.strip() or url)
    if _PUBLIC_URL.fullmatch(url):
        return Span(label, tuple(dict.fromkeys(styles)), url)
    return Span(f"{label} ({url})")


def _table(rows: list[list[list[Span]]]) -> list[Span]:
    """Columns if they fit on a phone. Otherwise a paragraph for each row, with a line for each cell."""
    texts = [["".join(span.text for span in cell) for cell in row] for row in rows]
    widths = [max(map(_width, column)) for column in zip(*texts, strict=True)]
    has_links = any(span.url for row in rows for cell in row for span in cell)
    if len(rows) == 1 or (sum(widths) + 2 * (len(widths) - 1) <= _PHONE_COLUMNS and not has_links):
        texts.insert(1, ["-" * width for width in widths])
        padded = (
            (text + " " * (width - _width(text)) for text, width in zip(row, widths, strict=True))
            for row in texts
        )
        return [Span("\n".join("  ".join(row).rstrip() for row in padded), ("pre",))]
    spans, headings = [], texts[0]
    for row in rows[1:]:
        for heading, cell in zip(headings, row, strict=True):
            spans += [Span(f"{heading}:", ("bold",)), Span(" ")] if heading else []
            spans += [*cell, _NEW_LINE]
        spans.append(_NEW_LINE)
        headings = [each if len(each) <= _LONGEST_REPEATED_HEADING else "" for each in headings]
    return spans[:-2]


def _width(text: str) -> int:
    return sum(2 if east_asian_width(each) in "WF" else not combining(each) for each in text)
