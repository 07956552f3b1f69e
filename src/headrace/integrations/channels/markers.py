"""Writes styles as `*bold*`, `_italic_` and `~struck~`, which Slack and WhatsApp both read."""

import re
from collections.abc import Callable

from headrace.integrations.channels.rich_text import RichText, Span

_MARKERS = {"bold": "*", "italic": "_", "strikethrough": "~", "code": "`"}
_LINE = re.compile(r"\S(?:.*\S)?")
_LOOKS_MARKED = re.compile(r"https?://\S+|(?<![^\s(=\"'])(([*_~])(?![\s*_~])[^\n`]{1,200}?(?<!\s)\2(?!\w))")


def with_markers(rich: RichText, escape: Callable[[str], str], link: Callable[[str, str], str]) -> str:
    """`link` writes a label, which is escaped already, and its address."""
    written, end = [], 0
    for span in rich.spans():
        start, end = end, end + len(span.text)
        text = link(escape(span.text), span.url) if span.url else escape(span.text)
        before, after = rich.text[start - 1 : start] + span.text[0], span.text[-1] + rich.text[end : end + 1]
        if "pre" in span.styles and "```" not in text:
            text = f"```\n{text}\n```"
        elif not (span.styles or span.url):
            text = _LOOKS_MARKED.sub(_as_code, text)
        elif not (_touches_word(before, 0) or _touches_word(after, 1)):
            text = _marked(text, span)
        written.append(text)
    return "".join(written)


def _touches_word(pair: str, outer: int) -> bool:
    """Inside a word a marker would be shown as it is, so there the style is left out."""
    return len(pair) == 2 and pair[outer].isalnum() and not pair[1 - outer].isspace()


def _marked(text: str, span: Span) -> str:
    """A marker must touch its text, and ends with the line."""
    if "code" not in span.styles and not any(map(str.isalnum, text)):
        return text
    markers = "".join(marker for style in span.styles if (marker := _MARKERS.get(style, "")) not in text)
    return _LINE.sub(lambda line: f"{markers}{line[0]}{markers[::-1]}", text)


def _as_code(found: re.Match[str]) -> str:
    """Neither platform can escape a marker, but both leave code alone."""
    return f"`{found[1]}`" if found[1] else found[0]
