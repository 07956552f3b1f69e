"""Reads Playwright's accessibility snapshots, whose lines look like `- button "Send" [ref=e7]`."""

import re
from collections import Counter
from typing import NamedTuple

PART_LENGTH = 30_000
_LINE = re.compile(r"""\s*- '?([a-z]+)(?: "((?:[^"\\]|\\.)*)")?((?: \[[^\]]*\])*)'?(?:: (.*)|:)?""")
_REF = re.compile(r"\[ref=(\w+)\]")
_FIELDS = ("textbox", "searchbox", "combobox", "spinbutton", "slider")
_CHOICES = ("option", "menuitem", "listitem")


class Target(NamedTuple):
    """Identifies an element in a way that stays valid when its page is reopened and the refs change."""

    role: str
    name: str
    after: str
    """The text before the element, which distinguishes the Delete buttons of two rows, for example."""
    number: int
    """The element's index among those with the same role, name and preceding text."""

    def __str__(self) -> str:
        return f'{self.role} "{self.name}"' if self.name else self.role


def targets(snapshot: str) -> dict[str, Target]:
    """The elements of a snapshot, by ref."""
    kinds = {}
    latest = earlier = ""
    for line in filter(None, map(_LINE.fullmatch, snapshot.splitlines())):
        role = line[1]
        name = (line[2] or ("" if role in _FIELDS else line[4]) or "")[:100]
        if name and name != latest:
            earlier, latest = latest, name
        if ref := _REF.search(line[3]):
            kinds[ref[1]] = (role, name, earlier if name else latest)
    namesakes = Counter((role, name) for role, name, _ in kinds.values())
    alike: Counter[tuple[str, str, str]] = Counter()
    found = {}
    for each, (role, name, after) in kinds.items():
        is_known_by_name = role in (*_FIELDS, "checkbox", "radio") and name and namesakes[role, name] == 1
        kind = (role, name, "" if is_known_by_name else after)
        found[each] = Target(*kind, alike[kind])
        alike[kind] += 1
    return found


def choices(snapshot: str) -> set[str]:
    """The refs of the elements that could be autocomplete suggestions."""
    lines = filter(None, map(_LINE.fullmatch, snapshot.splitlines()))
    pickable = (line[3] for line in lines if line[1] in _CHOICES or "[cursor=pointer]" in line[3])
    return {ref for attributes in pickable for ref in _REF.findall(attributes)}


def part_of(text: str, number: int) -> str:
    """Return one part of a long text. A part ends at the end of a line if one is near."""
    parts = re.findall(
        rf"(?s).{{1,{PART_LENGTH}}}\Z|.{{{PART_LENGTH // 2},{PART_LENGTH}}}\n|.{{{PART_LENGTH}}}", text
    )
    if len(parts) <= 1:
        return text
    number = min(number, len(parts))
    return f"{parts[number - 1]}\n(This is part {number} of {len(parts)}.)"
