"""A flow while it is being translated, and its YAML."""

import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from headrace.authoring import yaml_style
from headrace.flow.schema import END
from headrace.script.scope import BUILT_IN_NAMES

Place = tuple[int, int]
_CELL = (220, 70)
_LONGEST_NAME = 40
_LONGEST_LINE = 110


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", unicodedata.normalize("NFC", text))


def free_name(wanted: str, is_taken: Callable[[str], bool], joiner: str = "") -> str:
    return next(
        name
        for number in count(1)
        if not is_taken(name := f"{wanted}{joiner}{number}" if number > 1 else wanted)
    )


def to_yaml(entries: dict[str, Any]) -> str:
    return "".join(f"{yaml_style.entry(key, value, 0)}\n" for key, value in entries.items())


def literal(text: str) -> str:
    """Text for a template field, in which nothing may be taken for a template."""
    return re.sub(
        r"\{\{+|\{(?=memory|system|state|env\.|secret\.)", lambda found: f'{{{{"{found[0]}"}}}}', text
    )


class Draft:
    def __init__(self, id: str, title: str, *, is_disabled: bool = False) -> None:
        self.id = id
        self.is_disabled = is_disabled
        self.heading: dict[str, Any] = {"name": title}
        self.nodes: dict[str, dict[str, Any]] = {}
        self.edges: list[dict[str, Any]] = []
        self.layout: dict[str, Place] = {}
        self.origins: dict[str, str] = {}
        """For each node, the id of the original node that it was translated from."""
        self._names = {END, *BUILT_IN_NAMES}
        self._numbers: dict[str, Iterator[int]] = {}
        self._beside: dict[str, str] = {}

    @property
    def file(self) -> str:
        """Only files directly in flows/ are deployed."""
        return f"flows/{'disabled/' * self.is_disabled}{self.id}.yaml"

    def name_for(self, *candidates: str) -> str:
        """A free name that a template can mention, made from the first candidate that has letters."""
        first, *rest = next(
            words
            for candidate in (*candidates, "node")
            if re.search(r"[^\W\d_]", candidate) and (words := words_in(candidate))
        )
        first = first.lower() if first.isupper() else first[0].lower() + first[1:]
        wanted = "".join([first, *(word[0].upper() + word[1:] for word in rest)])[:_LONGEST_NAME]
        name = wanted = f"n{wanted}" if wanted[0].isdigit() else wanted
        while name in self._names:
            name = f"{wanted}{'_' * wanted[-1].isdigit()}{next(self._numbers.setdefault(wanted, count(2)))}"
        self._names.add(name)
        return name

    def add(self, type: str, name: str, settings: dict[str, Any], *, beside: str | None = None) -> str:
        given = {key: value for key, value in settings.items() if value is not None}
        self.nodes[name] = {"type": type, "name": name, **given}
        if beside:
            self._beside[name] = beside
        return name

    def connect(self, source: str, target: str, port: str = "main", **more: Any) -> None:
        written = {} if port == "main" else {"port": int(port) if port.isdecimal() else port}
        self.edges.append({"source": source, "target": target, **written, **more})

    def place(self, name: str, x: Any, y: Any, scale: float = 1) -> None:
        with suppress(TypeError, ValueError, OverflowError):
            if max(abs(float(x)), abs(float(y))) < 1e9:
                self.layout[name] = (round(float(x) * scale), round(float(y) * scale))

    def text(self) -> str:
        self._place_added_nodes()
        lines = [yaml_style.entry(key, value, 0) for key, value in self.heading.items() if value]
        lines += ["", "nodes:"] if self.nodes else []
        for node in self.nodes.values():
            is_simple = not any(
                isinstance(value, dict | list) or "\n" in str(value) for value in node.values()
            )
            line = f"  - {yaml_style.inline(node)}" if is_simple else ""
            block = "\n    ".join(yaml_style.entry(key, value, 4) for key, value in node.items())
            lines.append(line if 0 < len(line) <= _LONGEST_LINE else f"  - {block}")
        lines += (
            ["", "edges:", *(f"  - {yaml_style.inline(edge)}" for edge in self.edges)] if self.edges else []
        )
        layout = {name: [*self.layout[name]] for name in self.nodes if name in self.layout}
        lines += ["", yaml_style.entry("layout", layout, 0)] if layout else []
        return "\n".join(lines) + "\n"

    def _place_added_nodes(self) -> None:
        """Put each added node in the nearest free cell below the node that it belongs to."""
        width, height = _CELL

        def cells(x: int, y: int) -> set[Place]:
            return {
                ((x + dx) // width, (y + dy) // height) for dx in (0, width - 21) for dy in (0, height - 15)
            }

        used = {cell for place in self.layout.values() for cell in cells(*place)}
        lowest: dict[Place, int] = {}
        for name, served in self._beside.items():
            if served in self.layout and name not in self.layout:
                x, y = start = self.layout[served]
                y = lowest.get(start, y // height * height)
                while cells(x, y) & used:
                    y += height
                self.layout[name], lowest[start] = (x, y), y
                used |= cells(x, y)
