"""Reads a YAML 1.2 file into plain values, and validates them with errors that name the line."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML, MappingNode, ScalarNode, SequenceNode
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import CollectionEndEvent, CollectionStartEvent

from headrace import limits
from headrace.errors import HeadraceError, did_you_mean
from headrace.flow.problems import Problem
from headrace.values import to_text

Location = tuple[str | int, ...]
Model = TypeVar("Model", bound=BaseModel)

_TYPED_SCALARS = {f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float", "binary")}
_PLACEHOLDER = re.compile(r"(memory|system|state)\.")
_QUOTE_IT = 'Text that starts with { must be in quotes, such as "{memory.name}" or "{{input.name}}".'
_MOST_VALUES = 1_000_000


def read_text(path: Path) -> str:
    if path.stat().st_size > limits.FILE_BYTES:
        raise HeadraceError("too_large", f"the file is larger than {limits.FILE_BYTES // limits.MIB} MiB.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise HeadraceError("bad_file", "the file is not UTF-8 text. Save it as UTF-8.") from None


class Document:
    """`data` is None if the file could not be read, and `problems` says why."""

    def __init__(self, file: str, text: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self.data: Any = None
        self._lines: dict[Location, int] = {}
        self._values = 0
        self._yaml = YAML(typ="safe")
        try:
            _limit_nesting(text)
            root = self._yaml.compose(text)
            self.data = {} if root is None else self._plain(root, ()) or {}
        except YAMLError as error:
            self.problems.append(self._syntax_problem(error, text))
        except HeadraceError as error:
            self.problems.append(Problem(file, 1, error.message))

    def line(self, location: Location) -> int:
        while location and location not in self._lines:
            location = location[:-1]
        return self._lines.get(location, 1)

    def error(self, location: Location, message: str, node: str = "", field: str = "") -> None:
        self.problems.append(Problem(self.file, self.line(location), message, "error", node, field))

    def validate(self, model: type[Model], data: Any, at: Location = (), node: str = "") -> Model | None:
        try:
            return model.model_validate(data)
        except ValidationError as invalid:
            reported = set()
            for details in invalid.errors():
                location = _written_part(details, data)
                if location not in reported:  # Each side of a union reports the same value.
                    reported.add(location)
                    field = ".".join(map(str, location))
                    message = _describe(details, field, model)
                    self.error((*at, *location), f'"{node}": {message}' if node else message, node, field)
            return None

    def _plain(self, node: Any, at: Location) -> Any:
        self._lines.setdefault(at, node.start_mark.line + 1)
        self._values += 1
        if len(at) > limits.NESTING or self._values > _MOST_VALUES:
            raise HeadraceError("too_large", "the file's aliases repeat themselves too often.")
        if isinstance(node, SequenceNode):
            return [self._plain(item, (*at, index)) for index, item in enumerate(node.value)]
        if isinstance(node, MappingNode):
            return self._mapping(node, at)
        if node.tag in _TYPED_SCALARS:
            try:
                return self._yaml.constructor.construct_non_recursive_object(node)
            except (ValueError, KeyError):
                pass
        return node.value

    def _mapping(self, node: MappingNode, at: Location) -> Any:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode) or (_PLACEHOLDER.match(key.value) and value.value == ""):
                self.error(at, _QUOTE_IT)
                return ""
            if key.value == "<<":
                shared = self._plain(value, (*at, "<<"))
                for each in reversed(shared) if isinstance(shared, list) else [shared]:
                    merged |= each if isinstance(each, dict) else {}
            elif key.value in own:
                message = (
                    f'"{key.value}" is already set on line {self.line((*at, key.value))}. Remove one of them.'
                )
                self.problems.append(Problem(self.file, key.start_mark.line + 1, message))
            else:
                self._lines[*at, key.value] = key.start_mark.line + 1
                own[key.value] = self._plain(value, (*at, key.value))
        return merged | own

    def _syntax_problem(self, error: YAMLError, text: str) -> Problem:
        mark = getattr(error, "problem_mark", None)
        line = mark.line + 1 if mark else 1
        written = "".join(text.split("\n")[line - 1 : line])
        hint = ""
        if re.search(r":\s+\{(\{|memory\.|system\.)", written):
            hint = f" {_QUOTE_IT}"
        elif re.match(r" *\t", written):
            hint = " Indent with spaces, not tabs."
        elif "mapping values" in str(error):
            hint = ' Check the indentation, and put text that holds ": " in quotes.'
        cause = getattr(error, "problem", None) or str(error).partition("\n")[0]
        return Problem(self.file, line, f"this is not valid YAML: {cause}.{hint}")


def _limit_nesting(text: str) -> None:
    """Composing recurses in C, so depth is counted first from the parser's events."""
    depth = 0
    for event in YAML(typ="safe").parse(text):
        depth += isinstance(event, CollectionStartEvent) - isinstance(event, CollectionEndEvent)
        if depth > limits.NESTING:
            raise HeadraceError("too_deep", f"the file is nested more than {limits.NESTING} levels deep.")


def _written_part(details: ErrorDetails, data: Any) -> Location:
    """An error's location, without the names that pydantic gives to the sides of a union."""
    location: list[str | int] = []
    for key in details["loc"]:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and isinstance(key, int)):
            location.append(key)
            data = data[key]  # type: ignore[index]
    return (*location, details["loc"][-1]) if details["type"] == "missing" else tuple(location)


def _describe(details: ErrorDetails, field: str, model: type[BaseModel]) -> str:
    match details["type"]:
        case "extra_forbidden":
            return f'unknown field "{field}".{did_you_mean(str(details["loc"][-1]), _field_names(model))}'
        case "missing":
            return f'"{field}" is required.'
        case "value_error":
            cause = str(details["ctx"]["error"])
        case "model_type" | "dict_type":
            cause = f"expected names with their values, not {to_text(details['input']):.60}"
        case _:
            cause = f"{details['msg'].replace('Input should', 'should')}, not {to_text(details['input']):.60}"
    return f"{field}: {cause}." if field else f"{cause}."


def _field_names(model: type[BaseModel]) -> Sequence[str]:
    schema = model.model_json_schema()
    return [
        name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", ())
    ]
