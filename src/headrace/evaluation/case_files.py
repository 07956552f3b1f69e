"""Reads cases from CSV and JSON Lines files."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from headrace.common.errors import HeadraceError, did_you_mean
from headrace.common.values import from_json
from headrace.evaluation.settings import CaseSettings
from headrace.testing.scenario import Expectation

Rows = Iterator[tuple[int, Any]]
"""Each case as it would be written inline, with its line."""
_COLUMNS = {
    (field.alias or name).casefold(): (*parent, field.alias or name)
    for model, parent in ((Expectation, ("expect",)), (CaseSettings, ()))
    for name, field in model.model_fields.items()
}
_WITH_COMMAS = re.compile(r"-?\d[\d.]*(,\d+)+(\.\d+)?")
_WITH_POINT = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
"""In a file with semicolons, this point may mark thousands."""


class BadLine(HeadraceError):
    def __init__(self, line: int, message: str) -> None:
        super().__init__("bad_file", message)
        self.line = line


def read_json_lines(text: str) -> Rows:
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            try:
                yield number, from_json(line)
            except (ValueError, HeadraceError) as error:
                raise BadLine(number, f"this line is not one JSON value: {error}.") from None


def read_csv(text: str) -> Rows:
    # A column's name holds none of these, so the first in the file is its delimiter.
    delimiter = re.search("[,;\t]", text.lstrip("\n ").partition("\n")[0])
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter[0] if delimiter else ",", strict=True, skipinitialspace=True
    )
    columns: list[tuple[str, ...] | None] = []
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and not columns:
                columns = [_column(name, line) for name in cells]
            elif any(cells):
                yield line, _case(columns, cells, line, reader.dialect.delimiter)
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadLine(line, f"this is not valid CSV: {error}.") from None


def _column(name: str, line: int) -> tuple[str, ...] | None:
    """The place in a case that a column fills. It is empty if the column has no name, and None if it is skipped."""
    if name.startswith("#"):
        return None
    first, *inner = name.split(".")
    if name and first.casefold() not in _COLUMNS:
        hint = did_you_mean(first, (place[-1] for place in _COLUMNS.values()))
        hint = hint or ' The first row names the columns, such as "name", "send" and "contains".'
        hint += " To skip a column, start its name with #."
        raise BadLine(line, f'unknown column "{name:.60}".{hint}')
    return (*_COLUMNS[first.casefold()], *inner) if name else ()


def _case(
    columns: list[tuple[str, ...] | None], cells: list[str], line: int, delimiter: str
) -> dict[str, Any]:
    values: dict[tuple[str, ...], list[Any]] = {}
    for index, cell in enumerate(cells):
        if not cell or (column := columns[index] if index < len(columns) else ()) is None:
            continue
        if not column:
            raise BadLine(
                line, f'"{cell:.60}" is under no column. Put text that holds the delimiter in quotes.'
            )
        is_field = column not in _COLUMNS.values() and column != ("send", "message")
        if is_field and (_WITH_COMMAS.fullmatch(cell) or (delimiter == ";" and _WITH_POINT.fullmatch(cell))):
            remedy = "Write a number as 1200 or 1.2, and put text in a JSON object."
            raise BadLine(line, f'"{cell}" under {column[-1]} can be read in two ways. {remedy}')
        values.setdefault(column, []).append(_value(cell, may_be_number=is_field))
    case: dict[str, Any] = {}
    for place, given in values.items():
        if any(place[:length] in values for length in range(1, len(place))):
            raise BadLine(line, f'"{".".join(place)}" is inside a value that another column gives.')
        parent = case
        for name in place[:-1]:
            parent = parent.setdefault(name, {})
        parent[place[-1]] = given if len(given) > 1 else given[0]
    return case


def _value(cell: str, *, may_be_number: bool) -> Any:
    """A cell is text, unless it is a JSON list or object. A field inside a value may be any JSON."""
    if may_be_number or cell.startswith(("[", "{")):
        with suppress(ValueError, HeadraceError):
            return from_json(cell)
    return cell
