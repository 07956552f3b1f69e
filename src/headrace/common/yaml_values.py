"""Turns YAML text into plain values by the rules of YAML 1.2, and notes the line of each."""

import base64
import re
from typing import Any

import yaml

from headrace.common import limits

Location = tuple[str | int, ...]
QUOTE_IT = 'Text that starts with { must be in quotes, such as "{memory.name}" or "{{input.name}}".'
_PLACEHOLDER = re.compile(r"(memory|system|state)\.")
_MAX_VALUES = 1_000_000
_WORDS = {
    spelling: value
    for word, value in (("null", None), ("true", True), ("false", False), ("~", None), ("", None))
    for spelling in (word, word.title(), word.upper())
}
_NUMBER = re.compile(
    r"(?P<whole>[-+]?[0-9]{1,4000})|(?P<based>0o[0-7]+|0x[0-9a-fA-F]+)"
    r"|[-+]?(\.[0-9]+|[0-9]{1,300}(\.[0-9]*)?)([eE][-+]?[0-9]{1,2})?"
)


class YamlError(Exception):
    def __init__(self, line: int, message: str) -> None:
        self.line = line
        self.message = message


class YamlReader:
    """LibYAML does the parsing. PyYAML's own loader follows YAML 1.1, where `no` and `12:30` are not text."""

    def __init__(self, text: str) -> None:
        self.lines: dict[Location, int] = {}
        self.errors: list[tuple[int, str]] = []
        """The line and message of each error after which reading can continue."""
        self._text = text
        self._events = yaml.parse(text, yaml.CBaseLoader)
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._count = 0

    def read(self) -> Any:
        try:
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            documents = [(start, self._value(next(self._events), ())) for start in starts]
        except yaml.YAMLError as error:
            raise self._explained(error) from None
        filled = [(start, value) for start, value in documents if value is not None]
        if len(filled) > 1:
            raise YamlError(
                _line(filled[1][0]), "a file holds one document. Remove this ---, or split the file."
            )
        return filled[0][1] if filled else None

    def _value(self, event: Any, at: Location) -> Any:
        self.lines.setdefault(at, _line(event))
        if len(at) > limits.NESTING:
            raise YamlError(_line(event), f"this is nested more than {limits.NESTING} levels deep.")
        before = self._count
        self._count += 1
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if isinstance(event, yaml.ScalarEvent):
            value = _scalar(event)
        elif isinstance(event, yaml.MappingStartEvent):
            value = self._mapping(at)
        else:
            value = []
            while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                value.append(self._value(item, (*at, len(value))))
        if event.anchor:
            self._anchors[event.anchor] = value, self._count - before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise YamlError(
                _line(event), f'no anchor is named "{event.anchor}". Put text that starts with * in quotes.'
            )
        value, size = self._anchors[event.anchor]
        self._count += size
        if self._count > _MAX_VALUES:
            raise YamlError(_line(event), f"aliases make this file more than {_MAX_VALUES:,} values long.")
        return value

    def _mapping(self, at: Location) -> Any:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        is_a_template = False
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                self._value(key, (*at, "?"))
                self._value(next(self._events), (*at, "?"))
                is_a_template = True
                continue
            name, first = key.value, self.lines.setdefault((*at, key.value), _line(key))
            value = self._value(next(self._events), (*at, name))
            is_a_template |= value is None and _PLACEHOLDER.match(name) is not None
            if name == "<<" and not key.style:
                for shared in value if isinstance(value, list) else [value]:
                    merged = (shared if isinstance(shared, dict) else {}) | merged
            elif name in own:
                self.errors.append(
                    (_line(key), f'"{name}" is already set on line {first}. Remove one of them.')
                )
            else:
                own[name] = value
        if is_a_template:
            self.errors.append((self.lines[at], QUOTE_IT))
        return "" if is_a_template else merged | own

    def _explained(self, error: yaml.YAMLError) -> YamlError:
        mark = getattr(error, "problem_mark", None)
        line = (
            mark.line + 1 if mark else self._text.encode().count(b"\n", 0, getattr(error, "position", 0)) + 1
        )
        written = "".join(self._text.split("\n")[line - 1 : line])
        hint = ""
        if re.search(r":\s+\{(\{|memory\.|system\.)", written):
            hint = f" {QUOTE_IT}"
        elif written.startswith("```"):
            hint = " Remove the Markdown fence."
        elif "\xa0" in self._text:
            before = self._text.partition("\xa0")[0].split("\n")
            hint = f" Line {len(before)} has a no-break space."
        elif re.match(r" *\t", written):
            hint = " Indent with spaces, not tabs."
        elif "mapping values" in str(error):
            hint = ' Check the indentation, and put text that holds ": " in quotes.'
        elif re.search(r"[^\"']\$\{|\{\{", written):
            hint = " Inside { } or [ ], put text that holds braces or commas in quotes."
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        return YamlError(line, f"this is not valid YAML: {cause}.{hint}")


def _line(event: Any) -> int:
    return int(event.start_mark.line) + 1


def _scalar(event: Any) -> Any:
    text: str = event.value
    if event.tag == "tag:yaml.org,2002:binary":
        try:
            return base64.b64decode(text)
        except ValueError:
            raise YamlError(_line(event), "this is not valid base64.") from None
    if event.style or event.tag in ("!", "tag:yaml.org,2002:str"):
        return text
    if event.tag and not event.tag.startswith("tag:yaml.org"):
        raise YamlError(
            _line(event), f'"{event.tag}" reads as a YAML tag. Put text that starts with ! in quotes.'
        )
    if number := _NUMBER.fullmatch(text):
        return int(text) if number["whole"] else int(text, 0) if number["based"] else float(text)
    return _WORDS.get(text, text)
