"""The text that a reader of an HTML mail sees. Quotes are marked with ">", as in a plain mail."""

import re
from html.parser import HTMLParser

_UNSEEN = {"script", "style", "title", "template", "xml"}
_PARAGRAPHS = {"p", "h1", "h2", "h3", "h4", "h5", "h6", "table", "ul", "ol"}
_BLOCKS = _PARAGRAPHS | {"div", "tr", "li", "dt", "dd", "hr", "pre", "blockquote", "section", "article"}
_DEEPEST_QUOTE = 5


def html_to_text(html: str) -> str:
    reader = _Reader()
    # `close` would take quadratic time on unclosed tags, so a last tag ends the last line instead.
    reader.feed(html.replace("<![", "<!") + "<br>")
    return re.sub(r"\n{3,}", "\n\n", "\n".join(reader.lines)).strip()


class _Reader(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.lines: list[str] = []
        self._words: list[str] = []
        self._unseen: str | None = None
        self._link: str | None = None
        self._quote_depth = 0
        self._keeps_lines = self._is_line_of_word = False

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in _BLOCKS or tag == "br":
            self._end_line(even_if_empty=tag == "br")
        given = {name: value or "" for name, value in attrs}
        if tag in _UNSEEN:
            self._unseen = self._unseen or tag
        elif tag == "blockquote":
            # Gmail also indents with this tag, and then takes its border away.
            self._quote_depth += (
                not re.search(r"border: ?none", given.get("style", "")) or self._quote_depth > 0
            )
        elif tag == "pre":
            self._keeps_lines = True
        elif tag == "p":
            self._is_line_of_word = given.get("class", "").endswith("MsoNormal")
        elif tag in ("li", "td", "th"):
            self._words.append("- " if tag == "li" else " ")
        elif tag == "a" and given.get("href", "").startswith(("http://", "https://")):
            self._link = given["href"]

    def handle_endtag(self, tag: str) -> None:
        if tag in _BLOCKS:
            self._end_line()
        if tag in _PARAGRAPHS and not self._is_line_of_word:
            self._end_line(even_if_empty=True)
        if tag == self._unseen:
            self._unseen = None
        elif tag == "blockquote":
            self._quote_depth = max(0, self._quote_depth - 1)
        elif tag == "pre":
            self._keeps_lines = False
        elif tag == "a" and self._link:
            self._words.append(f" <{self._link}>")
            self._link = None

    def handle_data(self, data: str) -> None:
        if self._unseen:
            return
        if self._link and data.strip() and self._link.rstrip("/").endswith(data.strip().rstrip("/")):
            self._link = None
        *ended, last = data.split("\n") if self._keeps_lines else [data]
        for line in ended:
            self._words.append(line)
            self._end_line(even_if_empty=True)
        self._words.append(last)

    def _end_line(self, *, even_if_empty: bool = False) -> None:
        raw, self._words = "".join(self._words), []
        text = raw.rstrip() if self._keeps_lines else " ".join(raw.split())
        if text == "--" and raw[-1] in " \xa0":
            self.lines.append(
                "> " * bool(self._quote_depth) + "-- "
            )  # With its space, it begins a signature.
        elif text or even_if_empty or "\xa0" in raw:
            self.lines.append(("> " * min(self._quote_depth, _DEEPEST_QUOTE) + text).rstrip())
