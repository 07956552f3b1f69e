"""Web pages. Markdown and Word documents are converted to HTML, and read here too."""

import re
from urllib.parse import urljoin

from selectolax.lexbor import LexborHTMLParser, LexborNode

from headrace.knowledge.readers.document import Document, Section

_NEVER_SHOWN = "script, style, template, noscript, svg, iframe, select"
_AROUND_THE_CONTENT = """
    nav, dialog, [role=navigation], [role=banner], [role=contentinfo], [role=search], [role=dialog],
    :is(header, footer, aside):not(main *, article *, section *, [role=main] *), a.headerlink
"""
_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_PARAGRAPHS = ("p", "div", "section", "article", "blockquote", "ul", "ol", "dl", "details", "figure", "table")
_LINES = ("br", "dt", "dd", "summary", "button", "tr", "td", "th", "caption")
_LINK_SHARE_OF_A_MENU = 0.8


def read_html(content: bytes) -> Document:
    """Read a page without its menus, header and footer."""
    page = LexborHTMLParser(content, encoding=True)
    base = next((each.attributes["href"] or "" for each in page.css("base[href]")), "")
    links = [each.attributes["href"] or "" for each in page.css("a[href]")]
    title = next((_line(each) for each in page.css("head > title")), None)
    is_private = page.css_first('meta[name="robots" i][content*="noindex" i]') is not None
    _remove(page.css(f"{_NEVER_SHOWN}, {_AROUND_THE_CONTENT}"))
    root = page.css_first("main, [role=main]") or page.body
    if root:
        _remove([each for each in root.css("ul, ol, div, p, td") if each != root and _is_menu(each)])
    document = _Outline().read(root)
    document.title = document.title or title
    document.links = [urljoin(base, link) for link in links] if base else links
    document.metadata = {"robots": "noindex"} if is_private else {}
    return document


def read_fragment(html: str) -> Document:
    page = LexborHTMLParser(html)
    _remove(page.css(_NEVER_SHOWN))
    return _Outline().read(page.body)


class _Outline:
    """Collects text under its headings, in the order of the page."""

    def __init__(self) -> None:
        self._sections: list[Section] = []
        self._headings: dict[str, str] = {}
        """By tag, which sorts by level."""
        self._parts: list[str] = []
        self._title: str | None = None

    def read(self, root: LexborNode | None) -> Document:
        pending: list[LexborNode | str] = [root] if root else []
        while pending:  # Not recursive, because unclosed tags can nest a page thousands deep.
            if isinstance(node := pending.pop(), str):
                self._parts.append(node)
            else:
                pending += reversed(self._expand(node))
        self._end_section("h1")
        return Document(self._sections, self._title)

    def _expand(self, node: LexborNode) -> list[LexborNode | str]:
        tag = node.tag
        if tag == "-text":
            text = re.sub(r"\s+", " ", node.text_content or "")
            return [text.lstrip() if not self._parts or self._parts[-1].endswith(("\n", " ")) else text]
        if tag in _HEADINGS and (heading := _line(node)):
            self._end_section(tag)
            self._headings = {level: text for level, text in self._headings.items() if level < tag}
            self._headings[tag] = heading
            self._title = self._title or (heading if tag == "h1" else None)
            return []
        if tag == "pre":
            return [f"\n\n{node.text()}\n\n"]
        if tag == "table" and not _lays_out_the_page(node):
            return ["\n\n", _table(node), "\n\n"]
        children = list(node.iter(include_text=True))
        if tag == "li":
            return ["\n- ", *children]
        if tag == "a" and (link := node.attributes.get("href") or "").startswith("http"):
            return [*children, f" ({link})" if _line(node) not in (link, "") else ""]
        if tag in _PARAGRAPHS:
            return ["" if self._parts[-1:] == ["\n- "] else "\n\n", *children, "\n\n"]
        return ["\n", *children] if tag in _LINES else [*children]

    def _end_section(self, next_tag: str) -> None:
        text = re.sub(r"\n\s*\n", "\n\n", re.sub(r" +\n", "\n", "".join(self._parts))).strip()
        # A heading with no text is kept by the headings under it, if there are any.
        if text or (self._headings and next_tag <= max(self._headings)):
            self._sections.append(Section(text, tuple(self._headings.values())))
        self._parts = []


def _lays_out_the_page(table: LexborNode) -> bool:
    return any(each != table for each in table.css("table, h1, h2, h3"))


def _table(table: LexborNode) -> str:
    """A line for each row. Each value has its column's name, so that a row makes sense in any passage."""
    cells = [[cell for cell in row.iter() if cell.tag in ("td", "th")] for row in table.css("tr")]
    rows = [[_line(cell, " ") for cell in row] for row in cells if row]
    lines = [_line(caption) for caption in table.css("caption")]
    is_regular = len(rows) > 1 and len(set(map(len, rows))) == 1
    # Two columns with no header cells are usually names and their values.
    if is_regular and (len(rows[0]) > 2 or all(cell.tag == "th" for cell in cells[0])):
        return "\n".join(lines + [row_as_text(rows[0], row) for row in rows[1:]])
    return "\n".join(lines + [" | ".join(row) for row in rows])


def row_as_text(names: list[str], values: list[str]) -> str:
    pairs = zip(names, values, strict=True)
    return "; ".join(f"{name}: {value}" if name else value for name, value in pairs if value)


def _is_menu(node: LexborNode) -> bool:
    if len(links := node.css("a")) < 3:
        return False
    linked = sum(len(link.text(strip=True)) for link in links)
    if linked < _LINK_SHARE_OF_A_MENU * len(node.text(strip=True)):
        return False
    # A wrapper around a long menu and a short text is no menu. The parts are judged by themselves.
    return node.tag in ("ul", "ol") or all(each == node for each in node.css("ul, ol, div, p, h1, h2, h3"))


def _line(node: LexborNode, separator: str = "") -> str:
    return " ".join(node.text(separator=separator).split())


def _remove(nodes: list[LexborNode]) -> None:
    for node in reversed(nodes):  # Children go before their parents.
        node.decompose()
