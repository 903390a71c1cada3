"""Reads a table of records, of questions or of a list, in the formats that people save it in."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import cell_text, column_key, is_blank
from lacuna.data.grids import EXCEL, Grid
from lacuna.data.text_files import format_of, json_values, reading

JSON, PARQUET = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq")
_UNNAMED = re.compile(r"(unnamed|index_level)(_\d+)+")
"""The headings that pandas gives to an index which has no name."""
_COUNTERS = ("index", "level_0", "row")
_TOTAL = re.compile(r"((grand )?totals?|(sum)):?", re.IGNORECASE)
_NUMBER = re.compile(r"[-+$\u20ac\xa3]?\d[\d.,' ]*%?")


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    """The headings, normalised by `column_key`."""
    rows: dict[int, dict[str, Any]]
    """The cells as stored, by their row's number in the file. Blank rows are left out."""

    def require(self, setting: str, headings: Iterable[str] | None) -> list[str]:
        """Return the columns that a setting names, and refuse one that the table lacks."""
        keys = list(dict.fromkeys(map(column_key, headings or ())))
        for key in keys:
            if key not in self.columns:
                raise InputError(f"{setting}: {unknown('column', key, self.columns)}")
        return keys

    def texts(self, columns: Collection[str], advice: str = "") -> dict[int, dict[str, str]]:
        """Return some columns of each row as they were typed. A missing one is empty."""
        texts: dict[int, dict[str, str]] = {number: {} for number in self.rows}
        for number, row in self.rows.items():
            for key in columns:
                try:
                    texts[number][key] = cell_text(row.get(key), advice=advice)
                except InputError as error:
                    raise InputError(f"row {number}: {key}: {error}") from None
        return texts


def read_sheet(
    path: Path, names: Collection[str], note: Note, advice: str = "", encoding: str | None = None
) -> Sheet:
    """Read a file by its suffix. In CSV, TSV and Excel, the header is a row with one of `names`."""
    if (suffix := format_of(path)) in PARQUET:
        sheet = _of_parquet(path)
    elif suffix in JSON:
        sheet = _of_json(path, encoding)
    elif suffix in (".csv", ".tsv", ".txt", *EXCEL):
        sheet = _of_grid(Grid(path, names, encoding=encoding, advice=advice))
    else:
        raise InputError("expected a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file")
    columns = [key for key in sheet.columns if key in names or (key and not _is_index(key, sheet))]
    rows = {n: {k: row[k] for k in columns if k in row} for n, row in sheet.rows.items()}
    if rows and _is_total(sheet.rows[last := max(rows)].values(), len(rows) - 1):
        note(f"{path}: row {last} is a total, and is left out")
        del rows[last]
    return Sheet(columns, rows)


def note_numbers(sheet: Sheet, columns: Collection[str], path: Path, note: Note) -> None:
    for column in columns:
        if any(type(row.get(column)) is int for row in sheet.rows.values()):
            note(f"{path}: {column} is stored as numbers, which cannot have kept leading zeros")


def _is_index(key: str, sheet: Sheet) -> bool:
    if key not in _COUNTERS:
        return bool(_UNNAMED.fullmatch(key))
    cells = [str(row.get(key)).strip() for row in sheet.rows.values()]
    numbers = [float(cell) for cell in cells if cell.isdecimal()]
    return len(numbers) >= len(cells) - 1 and all(a < b for a, b in pairwise(numbers))


def _is_total(cells: Iterable[Any], rows_above: int) -> bool:
    """Return whether a row has a label such as "Total", and beside that only numbers.

    Sum is a name too, so that row may have no number but the count of the rows above.
    """
    texts = [str(cell).strip() for cell in cells if not is_blank(cell)]
    words = [text for text in texts if not _NUMBER.fullmatch(text)]
    if len(words) != 1 or not (label := _TOTAL.fullmatch(words[0])):
        return False
    return not label[3] or {*texts[texts.index(words[0]) + 1 :]} <= {str(rows_above)}


def _keys(headings: list[str]) -> list[str]:
    keys = list(map(column_key, headings))
    first: dict[str, int] = {}
    for column, key in enumerate(keys):
        if key and first.setdefault(key, column) != column:
            both = f"{headings[first[key]]!r} and {headings[column]!r}"
            raise InputError(f"the columns {both} have the same name")
    return keys


def _of_parquet(path: Path) -> Sheet:
    with reading(), path.open("rb") as stream:
        table = pq.read_table(stream)
        keys = _keys(table.column_names)
        return Sheet(keys, dict(enumerate(table.rename_columns(keys).to_pylist(), 1)))


def _of_json(path: Path, encoding: str | None) -> Sheet:
    def keyed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(zip(_keys([key for key, _ in pairs]), (v for _, v in pairs), strict=True))

    def as_written(number: str) -> float | str:
        return float(number) if number.endswith(".0") else number

    rows, number = {}, 0
    values = json_values(path, encoding, object_pairs_hook=keyed, parse_float=as_written)
    for line, value, _ in values:
        for row in value if isinstance(value, list) else [value]:
            number = number + 1 if isinstance(value, list) else max(line, number + 1)
            if not isinstance(row, dict):
                raise InputError(f"row {number}: expected a JSON object")
            rows[number] = row
    if len(rows) == 1 and all(isinstance(cell, dict | list) for cell in rows[number].values()):
        remedy = "save an array of objects, as pandas does with orient='records'"
        raise InputError(f"holds one object, and not an object for each row; {remedy}")
    return Sheet(list(dict.fromkeys(key for row in rows.values() for key in row)), rows)


def _of_grid(grid: Grid) -> Sheet:
    header, *lines = (row for row in grid if not all(map(is_blank, row.cells)))
    with about(f"row {header.number}"):
        keys = _keys(["" if heading is None else str(heading) for heading in header.cells])
    rows = {}
    for row in lines:
        if row is lines[-1] and _is_total(row.cells, len(lines) - 1):  # it need not fit the header
            rows[row.number] = {str(place): cell for place, cell in enumerate(row.cells)}
            break
        row.check_width(keys)
        for place, (key, cell) in enumerate(zip(keys, row.cells, strict=False)):
            # Tools that write row numbers leave their heading empty.
            if not (key or is_blank(cell) or (place == 0 and str(cell).strip().isdecimal())):
                raise InputError(f"row {row.number}: {cell!r} is in a column with no heading")
        rows[row.number] = dict(zip(keys, row.cells, strict=False))
    return Sheet(keys, rows)
