"""PDF files, page by page."""

import re
from typing import NamedTuple

import pypdfium2
from pypdfium2.raw import FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY

from headrace.knowledge.readers.document import Document, Section, unreadable

_LINES_IN_A_COLUMN = 3
_HYPHEN_AT_LINE_END = re.compile("[\x02\ufffe]\n?")
_WRAPPED_LINE = re.compile(r"(?<![.!?:\n])\n(?=[a-zß-öø-ÿа-я])")

_NO_REAL_TITLE = re.compile(r"|untitled\W*\d*|\(anonymous\)|Microsoft \w+ - .*", re.IGNORECASE)
"""What programs write when the author has given none."""


class _Box(NamedTuple):
    """The origin is the bottom left corner of the page."""

    left: float
    bottom: float
    right: float
    top: float


def read_pdf(content: bytes) -> Document:
    try:
        pdf = pypdfium2.PdfDocument(content)
    except pypdfium2.PdfiumError as error:
        if error.err_code in (FPDF_ERR_PASSWORD, FPDF_ERR_SECURITY):
            raise unreadable("It is encrypted. Save a copy without the password.") from None
        raise
    with pdf:
        pages = [Section(_text_of(page), page=number) for number, page in enumerate(pdf, 1)]
        if not any(page.text for page in pages):
            raise unreadable("It has no text layer, as with a scan. Run OCR on it first.")
        title = pdf.get_metadata_value("Title").strip()
        return Document(pages, None if _NO_REAL_TITLE.fullmatch(title) else title)


def _text_of(page: pypdfium2.PdfPage) -> str:
    letters = page.get_textpage()
    regions = _regions(_lines(letters))
    if len(regions) > 1:
        text = "\n".join(letters.get_text_bounded(*region) for region in regions)
    else:
        text = letters.get_text_range()
    page.close()
    return _WRAPPED_LINE.sub(" ", _HYPHEN_AT_LINE_END.sub("", re.sub(r" *\r?\n", "\n", text))).strip()


def _lines(letters: pypdfium2.PdfTextPage) -> list[_Box]:
    """The runs of text that no wide gap interrupts."""
    lines: list[_Box] = []
    for index in range(letters.count_rects()):
        box = _Box(*letters.get_rect(index))
        if lines and _continues(lines[-1], box):
            lines[-1] = _around([lines[-1], box])
        else:
            lines.append(box)
    return lines


def _continues(line: _Box, box: _Box) -> bool:
    height = max(line.top, box.top) - min(line.bottom, box.bottom)
    return box.bottom < line.top and box.top > line.bottom and abs(box.left - line.right) < height


def _regions(lines: list[_Box]) -> list[_Box]:
    """The parts of a page in reading order.

    A file may draw its columns in any order. A line that crosses the gutter, such as a title, ends the columns.
    """
    if (gutter := _gutter(lines)) is None:
        return [_around(lines)] if lines else []
    regions: list[_Box] = []
    left: list[_Box] = []
    right: list[_Box] = []
    for line in sorted(lines, key=lambda line: -line.top):
        if line.left < gutter <= line.right:
            regions += [*_columns(left, right), line]
            left, right = [], []
        else:
            (left if line.right < gutter else right).append(line)
    return regions + _columns(left, right)


def _columns(left: list[_Box], right: list[_Box]) -> list[_Box]:
    if _is_prose(left) or _is_prose(right):
        return _regions(left) + _regions(right)
    return [_around(left + right)] if left or right else []


def _gutter(lines: list[_Box]) -> float | None:
    """Where a column of prose starts beside another. A table has none, and so is read by rows."""
    starts = [int(line.left // 4) * 4 for line in lines]
    for start in sorted({start for start in starts if starts.count(start) >= _LINES_IN_A_COLUMN}):
        left = [line for line in lines if line.right < start]
        column = [line for line in lines if start <= line.left < start + 20]
        crossing = [line for line in lines if line.left < start <= line.right]
        if len(crossing) < len(left) and _is_prose(left) and _is_prose(column):
            return start
    return None


def _is_prose(lines: list[_Box]) -> bool:
    """Whether most lines hold several words, and fill the column."""
    if len(lines) < _LINES_IN_A_COLUMN:
        return False
    column = _around(lines)
    least = (max(0.7 * (column.right - column.left), 10 * (line.top - line.bottom)) for line in lines)
    return (
        sum(line.right - line.left >= width for line, width in zip(lines, least, strict=True))
        > len(lines) / 2
    )


def _around(boxes: list[_Box]) -> _Box:
    lefts, bottoms, rights, tops = zip(*boxes, strict=True)
    return _Box(min(lefts), min(bottoms), max(rights), max(tops))
