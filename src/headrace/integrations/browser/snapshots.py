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
    """An element, in terms that still hold when its page is opened again and the refs are new."""

    role: str
    name: str
    after: str
    """The text before it, which tells one row's Delete from another's."""
    number: int
    """Among those that are alike in all the rest."""

    def __str__(self) -> str:
        return f'{self.role} "{self.name}"' if self.name else self.role


def targets(snapshot: str) -> dict[str, Target]:
    """By ref."""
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
    """The refs of what could be a suggestion."""
    lines = filter(None, map(_LINE.fullmatch, snapshot.splitlines()))
    pickable = (line[3] for line in lines if line[1] in _CHOICES or "[cursor=pointer]" in line[3])
    return {ref for attributes in pickable for ref in _REF.findall(attributes)}


def part_of(text: str, number: int) -> str:
    """Long text is handed over in parts, which end at the end of a line if one is near."""
    parts = re.findall(
        rf"(?s).{{1,{PART_LENGTH}}}\Z|.{{{PART_LENGTH // 2},{PART_LENGTH}}}\n|.{{{PART_LENGTH}}}", text
    )
    if len(parts) <= 1:
        return text
    number = min(number, len(parts))
    return f"{parts[number - 1]}\n(This is part {number} of {len(parts)}.)"
