"""Changes a YAML file to hold new values, and leaves every other character of it where it is."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any

from yaml import AliasEvent, CBaseLoader, CollectionEndEvent, CollectionStartEvent, ScalarEvent, parse

from headrace.authoring import yaml_style
from headrace.common.errors import HeadraceError
from headrace.config.document import Document

Splice = tuple[int, int, str]
_LINE_BREAK = re.compile("\r\n|[\n\r\x85\u2028\u2029]")
_COMMENT = re.compile(r"[ \t]+#.*")


@dataclass(slots=True)
class Span:
    """Where one value is written. A mapping's children are its keys and values in turn."""

    start: int
    end: int
    text: str = ""
    """A scalar's value."""
    style: str | None = None
    """A scalar's quote, or the mark of its block."""
    in_brackets: bool = False
    children: Sequence["Span"] = ()


@lru_cache(maxsize=2)
def read(text: str) -> Document:
    """Cached, because each edit starts from the text that the last one verified. Do not modify the result."""
    return Document("", text)


def rewrite(text: str, old: dict[str, Any], new: dict[str, Any], file: str = "the file") -> str:
    """`old` is what `text` holds. The result is read back, so it holds `new` or else this raises."""
    if _same(old, new):
        return text
    text += "" if text.endswith("\n") or not text else "\n"
    root = _spans(text)
    if root and old:
        splices = list(_Rewriter(text).collection(root, old, new))
    else:
        splices = [
            (root.start, root.end, "") if root else (0, 0, ""),
            (len(text), len(text), yaml_style.document(new)),
        ]
    pieces, position = [], 0
    for start, end, replacement in sorted(splices, key=lambda splice: splice[:2]):
        pieces += [text[position:start], replacement]
        position = max(position, end)
    result = "".join(pieces) + text[position:]
    if read(result).data != new:
        raise HeadraceError(
            "bad_request",
            f"This part of {file} shares values through anchors, or is laid out in an unusual way. "
            "Make the change in the YAML view.",
        )
    return result


def _spans(text: str) -> Span | None:
    lines = [0, *(found.end() for found in _LINE_BREAK.finditer(text)), len(text)]
    unclosed: list[tuple[int, bool, list[Span]]] = []
    siblings: list[Span] = []
    events: Iterator[Any] = parse(text, CBaseLoader)
    for event in events:
        first, last = event.start_mark, event.end_mark
        start, end = lines[first.line] + first.column, lines[last.line] + last.column
        if isinstance(event, ScalarEvent):
            siblings.append(Span(start, start + len(text[start:end].rstrip()), event.value, event.style))
        elif isinstance(event, CollectionStartEvent):
            unclosed.append((start, bool(event.flow_style), siblings))
            siblings = []
        elif isinstance(event, CollectionEndEvent):
            children, (start, in_brackets, siblings) = siblings, unclosed.pop()
            siblings.append(
                Span(start, end if in_brackets else children[-1].end, "", None, in_brackets, children)
            )
        elif isinstance(event, AliasEvent):
            siblings.append(Span(start, end))
    return next(iter(siblings), None)


def _same(old: Any, new: Any) -> bool:
    """In Python 1 equals True, and a browser sends 1.0 back as 1."""
    return bool(old == new) and ({type(old), type(new)} == {int, float} or repr(old) == repr(new))


class _Rewriter:
    def __init__(self, text: str) -> None:
        self.text = text

    def collection(self, span: Span, old: Any, new: Any) -> Iterator[Splice]:
        return self._mapping(span, old, new) if isinstance(new, dict) else self._sequence(span, old, new)

    def _is_patched(self, span: Span, old: Any, new: Any) -> bool:
        """Whether to edit the collection in place. If not, it is written again as a whole."""
        if not span.children or not new or type(old) is not type(new):
            return False
        return isinstance(new, list) or any(key.text in new for key in span.children[::2])

    def _mapping(self, span: Span, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Splice]:
        pairs = list(zip(span.children[::2], span.children[1::2], strict=True))
        names = [key.text for key, _ in pairs]
        gone = [index for index, name in enumerate(names) if name in old and name not in new]
        added = [name for name in new if name not in names and (name not in old or old[name] != new[name])]
        if len(gone) == len(added) == 1 and _same(old[names[gone[0]]], new[added[0]]):
            key = pairs[gone.pop()][0]
            yield key.start, key.end, yaml_style.inline(added.pop(), in_brackets=span.in_brackets)
        for name, (key, value) in zip(names, pairs, strict=True):
            if name in new and not _same(old[name], new[name]):
                yield from self._value(span, key, value, old[name], new[name])
        yield from self._removals(span, [(key.start, max(key.end, value.end)) for key, value in pairs], gone)
        column, end = self._column(pairs[0][0].start), max(each.end for each in pairs[-1])
        for name in added:
            if span.in_brackets:
                yield end, end, f", {yaml_style.inline_entry(name, new[name])}"
            else:
                gap = "\n" if column == 0 and "\n\n" in self.text else ""
                yield self._below(end, gap + " " * column + yaml_style.entry(name, new[name], column))

    def _value(self, parent: Span, key: Span, value: Span, old: Any, new: Any) -> Iterator[Splice]:
        if self._is_patched(value, old, new):
            yield from self.collection(value, old, new)
        elif isinstance(new, str) and "\n" not in new and value.style in ("'", '"'):
            yield value.start, value.end, yaml_style.quoted(new, value.style)
        elif parent.in_brackets:
            yield key.end, max(key.end, value.end), f": {yaml_style.inline(new, in_brackets=True)}"
        elif value.children and value.in_brackets:
            yield value.start, value.end, yaml_style.inline(new)
        else:
            yield self._after_colon(key, value, new)

    def _after_colon(self, key: Span, value: Span, new: Any) -> Splice:
        """A comment on the key's line stays on it, and a block of text keeps its indentation."""
        start, end = self.text.index(":", key.end) + 1, self._line_end(value.end)
        line_end = self._line_end(start)
        is_block_text = value.style in ("|", ">")
        if is_block_text or value.start > line_end:
            comment = _COMMENT.search(self.text, start, line_end)
        else:
            comment = _COMMENT.search(self.text, value.end, end)
        margin = re.compile(r"\n+( +)").match(self.text, line_end, end) if is_block_text else None
        written = yaml_style.after_colon(new, len(margin[1]) if margin else self._column(key.start) + 2)
        first, line_break, rest = written.partition("\n")
        return start, end, first + (comment[0] if comment else "") + line_break + rest

    def _sequence(self, span: Span, old: list[Any], new: list[Any]) -> Iterator[Splice]:
        items = span.children
        gone: list[int] = []
        starts = [item.start if span.in_brackets else self._dash(item) for item in items]
        for old_range, new_range in _differences(old, new):
            for index, new_index in zip(old_range, new_range, strict=False):
                if self._is_patched(items[index], old[index], new[new_index]):
                    yield from self.collection(items[index], old[index], new[new_index])
                else:
                    yield starts[index], items[index].end, self._item(span, new[new_index], starts[index])
            gone += old_range[len(new_range) :]
            for new_index in new_range[len(old_range) :]:
                yield self._insertion(span, starts, old_range.stop, new[new_index])
        yield from self._removals(
            span, [(at, item.end) for at, item in zip(starts, items, strict=True)], gone
        )

    def _insertion(self, span: Span, starts: list[int], index: int, value: Any) -> Splice:
        written, margin = self._item(span, value, starts[0]), " " * self._column(starts[0])
        if index == 0:
            return starts[0], starts[0], written + (", " if span.in_brackets else f"\n{margin}")
        end = span.children[index - 1].end
        if span.in_brackets:
            return end, end, f", {written}"
        is_spaced = len(starts) > 1 and "\n\n" in self.text[span.children[0].end : starts[1]]
        return self._below(end, "\n" * is_spaced + margin + written)

    def _item(self, span: Span, value: Any, start: int) -> str:
        if span.in_brackets:
            return yaml_style.inline(value, in_brackets=True)
        return yaml_style.item(value, self._column(start), on_one_line=span.children[-1].in_brackets)

    def _removals(self, span: Span, parts: list[tuple[int, int]], gone: list[int]) -> Iterator[Splice]:
        first_kept = min(set(range(len(parts))) - set(gone), default=0)
        shares_first_line = span.in_brackets or self.text[self._line_start(parts[0][0]) : parts[0][0]].strip()
        for index in gone:
            start, end = parts[index]
            if index < first_kept and shares_first_line:
                yield start, parts[index + 1][0], ""
            elif span.in_brackets:
                yield parts[index - 1][1], end, ""
            else:
                start, end = self._line_start(start), self._line_end(end) + 1
                leaves_gap = self.text[start - 2 : start] == "\n\n" or index == 0
                yield start, end + (leaves_gap and self.text[end : end + 1] == "\n"), ""

    def _below(self, position: int, lines: str) -> Splice:
        start = self._line_end(position) + 1
        return start, start, f"{lines}\n"

    def _dash(self, item: Span) -> int:
        """The search goes line by line, since a comment between a dash and its item may hold another."""
        end = item.start
        while end > 0:
            start = self._line_start(end)
            if dash := re.match(r"[ :-]*-", self.text[start:end]):
                return start + dash.end() - 1
            end = start - 1
        return item.start

    def _line_start(self, position: int) -> int:
        return self.text.rfind("\n", 0, position) + 1

    def _line_end(self, position: int) -> int:
        return self.text.index("\n", position)

    def _column(self, position: int) -> int:
        return position - self._line_start(position)


def _differences(old: list[Any], new: list[Any]) -> Iterator[tuple[range, range]]:
    """The ranges in which two lists differ. Lists of equal length are compared position by position."""
    if len(old) == len(new):
        yield from ((range(i, i + 1), range(i, i + 1)) for i in range(len(old)) if not _same(old[i], new[i]))
        return
    before, after = list(map(repr, old)), list(map(repr, new))
    for tag, *bounds in SequenceMatcher(None, before, after, autojunk=False).get_opcodes():
        if tag != "equal":
            yield range(*bounds[:2]), range(*bounds[2:])
