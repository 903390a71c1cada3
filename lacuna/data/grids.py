"""Splits CSV, TSV and Excel files into rows of cells, and finds the header among them."""

import csv
import datetime
import io
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lacuna.common.errors import InputError, describe
from lacuna.data.cells import Unclear, column_key

Grid = list[tuple[int, list[Any]]]
"""The header and the rows below it, each with its number in the file."""

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50
_EXCEL_DIGITS = 15


class Dialect(NamedTuple):
    separator: str
    above: int
    """The number of rows above the header."""
    quoted: bool
    """False for a TSV file whose quotes are text."""


def dialect_of(text: str, names: Collection[str]) -> Dialect | None:
    """Return how a file is written, or None if no header has one of `names`."""
    csv.field_size_limit(sys.maxsize)
    headers = {mark: _header(_rows(text, mark, strict=False), names) for mark in _SEPARATORS}
    separator = max(headers, key=headers.__getitem__)
    width, above = headers[separator]
    quoted = not (separator == "\t" and _quotes_are_text(text, -above))
    return Dialect(separator, -above, quoted) if width else None


def delimited_grid(text: str, names: Collection[str]) -> tuple[Grid, str]:
    """Return a file's grid and its separator. The grid is empty if no header has one of `names`."""
    if not (dialect := dialect_of(text, names)):
        return [], ""
    if not dialect.quoted:
        return _split_at_tabs(text, dialect.above), dialect.separator
    return list(islice(_rows(text, dialect.separator), dialect.above, None)), dialect.separator


def _header(rows: Iterable[tuple[int, list[Any]]], names: Collection[str]) -> tuple[int, int]:
    """Return the width and the negated index of the widest early row that has one of `names`."""
    headings = ([column_key(str(c or "")) for c in cells] for _, cells in islice(rows, _TITLE_ROWS))
    found = ((sum(map(bool, keys)), -i) for i, keys in enumerate(headings) if {*keys} & {*names})
    return max(found, default=(0, 0))


def _rows(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        if strict:
            raise InputError(f"row {number + 1}: a quote is misplaced or open ({error})") from None


def _split_at_tabs(text: str, above: int) -> Grid:
    lines = list(enumerate(io.StringIO(text, newline=None), 1))[above:]
    return [(n, line.rstrip("\n").split("\t")) for n, line in lines if line.strip()]


def _quotes_are_text(text: str, above: int) -> bool:
    """Return whether a TSV file's quotes are text, as they are when a script joins cells.

    In such a file all lines have equally many tabs. Read with quoting, it either fails or loses
    rows to a quote that the next one closes.
    """
    grid = _split_at_tabs(text, above)
    if len({len(cells) for _, cells in grid}) != 1:
        return False
    try:
        cells = [cell for _, row in _rows(text, "\t") for cell in row]
    except InputError:
        return True
    # A writer that quotes does so for a reason, or else for all text.
    quoted = (cell for _, row in grid[1:] for cell in row if re.fullmatch(r'"[^",]*"', cell))
    needless = not grid[0][1][-1].startswith('"') and '""' not in text and any(quoted)
    return needless or any("\n" in cell and "\t" in cell for cell in cells)


def excel_grid(path: Path, names: Collection[str]) -> Grid:
    """Return the grid of the one visible sheet whose header has one of `names`."""
    import openpyxl  # slow to import

    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
            visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
            sheets = {sheet.title: _sheet_rows(sheet) for sheet in visible}
    except Exception as error:  # a damaged archive or its XML can fail in any way
        raise InputError(f"cannot be read as an Excel workbook: {describe(error)}") from None
    headers = {title: _header(rows, names) for title, rows in sheets.items()}
    titles = [title for title, (width, _) in headers.items() if width]
    if len(titles) > 1:
        raise InputError(f"the sheets {titles[0]!r} and {titles[1]!r} both fit; hide or delete one")
    grid = sheets[titles[0]][-headers[titles[0]][1] :] if titles else []
    width = max((len(cells) for _, cells in grid), default=0)
    return [(number, cells + [None] * (width - len(cells))) for number, cells in grid]


def _sheet_rows(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # some writers state a wrong size
    return [(number, list(map(_shown, row))) for number, row in enumerate(sheet.rows, 1)]


def _shown(cell: Any) -> Any:
    """Return an Excel cell's value, with the leading zeros that its format shows."""
    value, form = cell.value, cell.number_format
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    if type(value) not in (int, float):
        return value
    if abs(value) >= 10**_EXCEL_DIGITS:
        return Unclear(f"Excel keeps only {_EXCEL_DIGITS} digits of the number {value}")
    if form in ("General", "@"):
        return int(value) if value == int(value) else value
    if re.fullmatch("0+", form) and value == int(value):
        return str(int(value)).zfill(len(form))
    return Unclear(f"Excel shows the number {value} in the format {form!r}")
