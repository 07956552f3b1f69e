"""A YAML file's values, validated with errors that name the line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from headrace.common import limits
from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.values import to_text
from headrace.common.yaml_values import Location as Location
from headrace.common.yaml_values import YamlError, YamlReader
from headrace.config.problems import Problem

Model = TypeVar("Model", bound=BaseModel)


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
        reader = YamlReader(text)
        self._lines = reader.lines
        try:
            self.data = reader.read() or {}
        except YamlError as error:
            reader.errors.append((error.line, error.message))
        self.problems += [Problem(file, line, message) for line, message in reader.errors]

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


def _written_part(details: ErrorDetails, data: Any) -> Location:
    """An error's location, without the names that pydantic gives to the sides of a union."""
    location: list[str | int] = []
    for key in details["loc"]:
        if (isinstance(data, dict) and key in data) or (isinstance(data, list) and key in range(len(data))):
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
    sentence = cause if cause.endswith((".", "?")) else f"{cause}."
    return f"{field}: {sentence}" if field else sentence


def _field_names(model: type[BaseModel]) -> Sequence[str]:
    schema = model.model_json_schema()
    return [
        name for part in (schema, *schema.get("$defs", {}).values()) for name in part.get("properties", ())
    ]
