"""CSV files and Excel workbooks."""

import csv
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import date, time, timedelta
from io import BytesIO, StringIO
from itertools import islice, zip_longest
from typing import Any

from python_calamine import CalamineWorkbook, SheetVisibleEnum

from headrace.knowledge.readers.document import Document, Section
from headrace.knowledge.readers.html import row_as_text
from headrace.knowledge.readers.text import decode
from headrace.knowledge.readers.word import refuse_encrypted

_SAMPLE_ROWS = 50
csv.field_size_limit(2**31 - 1)


def read_csv(content: bytes) -> Document:
    """Values stay text, so that `007` and `1,5` are never misread."""
    text = decode(content)
    if text.startswith("sep="):  # Excel's way to name the delimiter.
        delimiter, text = text[4], text.partition("\n")[2]
    else:
        delimiter = max("\t;,|", key=lambda each: _regularity(text, each))
    return _document({"": _parse(text, delimiter)})


def read_xlsx(content: bytes) -> Document:
    refuse_encrypted(content)
    workbook = CalamineWorkbook.from_filelike(BytesIO(content))
    names = [sheet.name for sheet in workbook.sheets_metadata if sheet.visible == SheetVisibleEnum.Visible]
    return _document(
        {name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names}
    )


def _parse(text: str, delimiter: str) -> Iterable[list[str]]:
    return csv.reader(StringIO(text), delimiter=delimiter, skipinitialspace=True)


def _regularity(text: str, delimiter: str) -> tuple[float, int]:
    """What share of the first rows this delimiter splits alike, and into how many cells."""
    widths = Counter(map(len, islice(filter(None, _parse(text, delimiter)), _SAMPLE_ROWS)))
    return max(
        ((count / widths.total(), width) for width, count in widths.items() if width > 1), default=(0, 0)
    )


def _document(sheets: dict[str, Iterable[Sequence[Any]]]) -> Document:
    sections: list[Section] = []
    records: list[dict[str, Any]] = []
    for sheet, cells in sheets.items():
        headings = (sheet,) if len(sheets) > 1 else ()
        rows = [row for row in ([*map(_value, each)] for each in cells) if _filled(row)]
        if not rows:
            continue
        # Titles and notes above the header fill few of the columns.
        usual = Counter(map(_filled, rows[:_SAMPLE_ROWS]))
        widest = max(usual, key=lambda width: (width > 1, usual[width], width))
        start = next(n for n, row in enumerate(rows) if _filled(row) > widest / 2)
        notes = rows[: start if rows[start + 1 :] else None]
        sections += [Section(" ".join(map(str, row)).strip(), headings) for row in notes]
        columns = [column for column in zip_longest(*rows[start:], fillvalue="") if _filled(column)]
        header, *body = zip(*columns, strict=True)
        names = _column_names(header)
        for row in body:
            records.append(dict(zip(names, row, strict=True)))
            sections.append(Section(row_as_text(names, [*map(str, row)]), headings))
    return Document(sections, rows=records)


def _column_names(header: Sequence[Any]) -> list[str]:
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(str(cell).split()) or f"column {number}"
        while name in names:
            name = f"{name} {number}"
        names[name] = None
    return list(names)


def _filled(row: Sequence[Any]) -> int:
    return len(row) - row.count("")


def _value(cell: Any) -> Any:
    if isinstance(cell, float):  # Excel shows 15 digits, and has no integers.
        return int(cell) if cell.is_integer() else float(f"{cell:.15g}")
    return str(cell).strip() if isinstance(cell, str | date | time | timedelta) else cell
