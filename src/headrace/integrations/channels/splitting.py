"""Splits a long text into messages, at the places where a reader would."""

import re
from collections.abc import Callable, Iterator
from unicodedata import category

from headrace.integrations.channels.rich_text import RichText

Measure = Callable[[RichText], int]
"""How much of the platform's limit a text takes once it is formatted. It is never less than its characters."""

_BREAKS = [re.compile(rf"(?s).*({each})") for each in (r"\n\n", r"\n", r"[.!?](?=\s)|[。！？]", r"\s")]
"""Best first. Each finds the last place of its kind."""
_GAP = re.compile(r"\s*\n|\s*")
"""What is left out between two messages. A line keeps its indentation."""
_JOINER = "\u200d"
_FLAGS = re.compile("[\U0001f1e6-\U0001f1ff]*")
_MODIFIER = re.compile("[\u200d\U0001f3fb-\U0001f3ff\U000e0020-\U000e007f]")
_LONGEST_SYMBOL = 32


def utf16_length(text: str) -> int:
    """Telegram counts so, and no platform counts more."""
    return len(text) if text.isascii() else len(text.encode("utf-16-le")) // 2


def split(whole: RichText, measure: Measure, limit: int, last_limit: int | None = None) -> list[RichText]:
    """`last_limit` is for a last message that has buttons, and so less room."""
    ranges = list(_ranges(whole, 0, measure, limit))
    if last_limit and ranges:
        *before, last = _ranges(whole, ranges.pop()[0], measure, last_limit)
        if before:
            ranges += _ranges(whole.cut(0, before[-1][1]), before[0][0], measure, limit)
        ranges.append(last)
    return [whole.cut(*each) for each in ranges]


def _ranges(whole: RichText, start: int, measure: Measure, limit: int) -> Iterator[tuple[int, int]]:
    text = whole.text.rstrip()
    while start < len(text):
        room = limit
        while True:
            end = len(text) if start + room >= len(text) else _best_end(text, start, start + room)
            kept = start + len(text[start:end].rstrip())
            if (size := measure(whole.cut(start, kept))) <= limit or end == start + 1:
                break
            room = max((end - start) * limit // size, 1)
        if kept > start:
            yield start, kept
        start = gap.end() if (gap := _GAP.match(text, end)) else end


def _best_end(text: str, start: int, latest: int) -> int:
    for pattern in _BREAKS:
        if found := pattern.match(text, (start + latest) // 2, latest):
            return found.end() if found[1].strip() else max(found.start(1), start + 1)
    if found := _BREAKS[-1].match(text, start + 1, latest):  # A long address may then stay whole.
        return found.start(1)
    ends = range(latest, max(start, latest - _LONGEST_SYMBOL), -1)
    return next((end for end in ends if not _is_inside_symbol(text, start, end)), latest)


def _is_inside_symbol(text: str, start: int, end: int) -> bool:
    """Whether a cut would part a letter from its accent, or the characters of one emoji."""
    if text[end - 1] == _JOINER or _MODIFIER.match(text, end) or category(text[end]).startswith("M"):
        return True
    halves_of_flags = _FLAGS.match(text[start:end][::-1])
    return bool(halves_of_flags and halves_of_flags.end() % 2)
