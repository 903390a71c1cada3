"""Splits CSV, TSV and Excel files into rows of cells, and finds the header among them."""

import csv
import datetime
import re
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from lacuna.common.errors import InputError, describe
from lacuna.data.cells import Unclear, column_key, is_blank
from lacuna.data.text_files import blocks_of, format_of, lines_of

EXCEL = (".xlsx", ".xlsm")
_TITLE_ROWS = 50
_EXCEL_DIGITS = 15
_NEEDLESS_QUOTES = re.compile(r'(^|\t)"[^",\t]*"(\t|$)')


class GridRow(NamedTuple):
    number: int
    cells: list[Any]
    source: str = ""
    """The row's lines in a text file."""

    def check_width(self, headings: list[str]) -> None:
        """Refuse a row whose cells may stand under the wrong headings."""
        missing, spare = headings[len(self.cells) :], self.cells[len(headings) :]
        if any(missing) or not all(map(is_blank, spare)):
            counts = f"has {len(self.cells)} cells, but the header has {len(headings)}"
            advice = "a value that holds the separator needs quotes, a missing one an empty cell"
            raise InputError(f"row {self.number}: {counts}; {advice}")


@dataclass(frozen=True)
class Grid:
    """The header of a table, and the rows below it. A text file is streamed."""

    path: Path
    names: Collection[str]
    """The header is the widest early row that has one of these, and any row above is a title."""
    any_header: bool = False
    """Whether the first row may be the header without any of `names`."""
    encoding: str | None = None
    advice: str = ""
    """Ends the message that there is no header."""

    def __iter__(self) -> Iterator[GridRow]:
        if format_of(self.path) in EXCEL:
            return iter(self._excel_rows())
        separator, above, quoting = self._dialect
        return islice(_split(self._lines(), separator, quoting), above, None)

    def _header(self, rows: list[GridRow], any_header: bool) -> tuple[int, int]:
        """Return the header's width and its negated index, so that the best one is the largest."""
        found = []
        for index, row in enumerate(rows[:_TITLE_ROWS]):
            keys = [column_key(str(cell or "")) for cell in row.cells]
            width = max((place for place, key in enumerate(keys, 1) if key), default=0)
            if {*keys} & {*self.names} or (any_header and index == 0 and width > 1):
                found.append((width, -index))
        return max(found, default=(0, 0))

    def _no_header(self) -> InputError:
        wanted = " or ".join(map(repr, list(self.names)[:3]))
        return InputError(f"no header row has a column called {wanted}{self.advice}")

    def _lines(self, above: int = 0) -> Iterator[str]:
        return islice(lines_of(self.path, self.encoding), above, None)

    @cached_property
    def _dialect(self) -> tuple[str, int, int]:
        """The separator, the number of rows above the header, and the quoting."""
        start, headers = next(blocks_of(self._lines()), []), {}
        for separator in "\t,;|" if format_of(self.path) == ".tsv" else ",;\t|":
            rows = list(_split(start, separator, strict=False))
            headers[separator] = self._header(rows, self.any_header)
        separator = max(headers, key=headers.__getitem__)
        width, index = headers[separator]
        if not (width or self.any_header):
            raise self._no_header()
        is_plain = separator == "\t" and self._quotes_are_text(-index)
        return separator, -index, csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL

    def _quotes_are_text(self, above: int) -> bool:
        """Return whether a TSV file's quotes are text, as they are when a script joins cells.

        In such a file all lines have equally many tabs. Read with quoting, it either fails or loses
        rows to a quote that the next one closes.
        """
        if len({line.count("\t") for line in self._lines(above) if line.strip()}) != 1:
            return False
        try:
            cells = (cell for row in _split(self._lines(above), "\t") for cell in row.cells)
            if any("\n" in cell and "\t" in cell for cell in cells):
                return True
        except InputError:
            return True
        # A writer that quotes does so for a reason, or else for all text.
        quotes_all = next(self._lines(above)).rstrip().endswith('"')
        if quotes_all or any('""' in line for line in self._lines(above)):
            return False
        return any('"' in line and _NEEDLESS_QUOTES.search(line) for line in self._lines(above + 1))

    def _excel_rows(self) -> list[GridRow]:
        """Read the one visible sheet that has one of the names."""
        import openpyxl  # slow to import

        try:
            with self.path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
                book = openpyxl.load_workbook(stream, read_only=True, data_only=True)
                visible = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                sheets = {sheet.title: _sheet_rows(sheet) for sheet in visible}
        except Exception as error:  # a damaged archive or its XML can fail in any way
            raise InputError(f"cannot be read as an Excel workbook: {describe(error)}") from None
        fit = [title for title, rows in sheets.items() if self._header(rows, any_header=False)[0]]
        if not fit:
            raise self._no_header()
        if len(fit) > 1:
            raise InputError(f"the sheets {fit[0]!r} and {fit[1]!r} both fit; hide or delete one")
        rows = sheets[fit[0]]
        return rows[-self._header(rows, self.any_header)[1] :]


def _split(
    lines: Iterable[str], separator: str, quoting: Any = csv.QUOTE_MINIMAL, *, strict: bool = True
) -> Iterator[GridRow]:
    csv.field_size_limit(sys.maxsize)
    number, source = 0, []

    def recorded() -> Iterator[str]:
        for line in lines:
            source.append(line)
            yield line

    options = {"quoting": quoting, "strict": strict, "skipinitialspace": quoting != csv.QUOTE_NONE}
    try:
        for number, cells in enumerate(csv.reader(recorded(), delimiter=separator, **options), 1):
            yield GridRow(number, cells, "".join(source))
            source.clear()
    except csv.Error as error:
        raise InputError(f"row {number + 1}: a quote is misplaced or open ({error})") from None


def _sheet_rows(sheet: Any) -> list[GridRow]:
    sheet.reset_dimensions()  # some writers state a wrong size
    rows = [list(map(_shown, row)) for row in sheet.rows]
    width = max(map(len, rows), default=0)
    return [GridRow(n, cells + [None] * (width - len(cells))) for n, cells in enumerate(rows, 1)]


def _shown(cell: Any) -> Any:
    """Return an Excel cell's value, with the leading zeros that its format shows."""
    value, form = cell.value, cell.number_format
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date()
    if type(value) not in (int, float):
        return value
    if abs(value) >= 10**_EXCEL_DIGITS:
        return Unclear(value, f"Excel keeps only {_EXCEL_DIGITS} digits of the number {value}")
    if form in ("General", "@"):
        return int(value) if value == int(value) else value
    if re.fullmatch("0+", form) and value == int(value):
        return str(int(value)).zfill(len(form))
    return Unclear(value, f"Excel shows the number {value} in the format {form!r}")
