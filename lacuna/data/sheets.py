"""Reads a user's table, in any of the formats that people save tables in."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from lacuna.common.errors import InputError, Note, about
from lacuna.data.cells import column_key
from lacuna.data.grids import Grid, delimited_grid, excel_grid
from lacuna.data.text_files import READ_ERRORS, format_of, json_rows, read_text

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


@dataclass(frozen=True)
class Advice:
    """Endings for messages, which tell the user of the settings that can solve a problem."""

    encoding: str = ""
    no_header: str = ""


def read_sheet(
    path: Path, encoding: str | None, names: Collection[str], note: Note, advice: Advice
) -> Sheet:
    """Read a file by its suffix. In CSV, TSV and Excel, the header is a row with one of `names`."""
    suffix = format_of(path)
    try:
        if suffix in (".parquet", ".pq"):
            sheet = _of_parquet(path)
        elif suffix in (".jsonl", ".ndjson", ".json"):
            sheet = _of_json(read_text(path, note, encoding, advice.encoding))
        elif suffix in (".csv", ".tsv", ".txt"):
            text = read_text(path, note, encoding, advice.encoding)
            sheet = _of_grid(*delimited_grid(text, names), names, advice)
        elif suffix in (".xlsx", ".xlsm"):
            sheet = _of_grid(excel_grid(path, names), "", names, advice)
        else:
            raise InputError("expected a .csv, .tsv, .xlsx, .json, .jsonl or .parquet file")
    except READ_ERRORS as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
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


def _is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def _is_total(cells: Iterable[Any], rows_above: int) -> bool:
    """Return whether a row has a label such as "Total", and beside that only numbers.

    Sum is a name too, so that row may have no number but the count of the rows above.
    """
    texts = [str(cell).strip() for cell in cells if not _is_blank(cell)]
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
    with path.open("rb") as stream:
        table = pq.read_table(stream)
    keys = _keys(table.column_names)
    return Sheet(keys, dict(enumerate(table.rename_columns(keys).to_pylist(), 1)))


def _of_json(text: str) -> Sheet:
    def keyed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(zip(_keys([key for key, _ in pairs]), (v for _, v in pairs), strict=True))

    def as_written(number: str) -> float | str:
        return float(number) if number.endswith(".0") else number

    rows = dict(json_rows(text, object_pairs_hook=keyed, parse_float=as_written))
    if len(rows) == 1 and all(isinstance(v, dict | list) for v in rows[min(rows)].values()):
        remedy = "save an array of objects, as pandas does with orient='records'"
        raise InputError(f"holds one object, and not an object for each row; {remedy}")
    return Sheet(list(dict.fromkeys(key for row in rows.values() for key in row)), rows)


def _of_grid(grid: Grid, separator: str, names: Collection[str], advice: Advice) -> Sheet:
    if not grid:
        wanted = " or ".join(map(repr, list(names)[:3]))
        raise InputError(f"no header row has a column called {wanted}{advice.no_header}")
    (number, headings), *lines = grid
    with about(f"row {number}"):
        keys = _keys(["" if heading is None else str(heading) for heading in headings])
    width = max((column for column, key in enumerate(keys, 1) if key), default=0)
    lines = [(number, cells) for number, cells in lines if not all(map(_is_blank, cells))]
    rows = {}
    for number, cells in lines:
        if number == lines[-1][0] and _is_total(
            cells, len(lines) - 1
        ):  # it need not fit the header
            rows[number] = {f"{column}": cell for column, cell in enumerate(cells)}
            continue
        filled = [column for column, cell in enumerate(cells) if not _is_blank(cell)]
        if len(cells) < width or filled[-1] >= len(keys):
            raise InputError(
                f"row {number}: has {len(cells)} cells, but the header has {len(keys)}; "
                f"a value that holds {separator!r} needs quotes, and a missing one an empty cell"
            )
        for column in filled:
            # Tools that write row numbers leave their heading empty.
            if not keys[column] and not (column == 0 and str(cells[0]).strip().isdecimal()):
                raise InputError(f"row {number}: {cells[column]!r} is in a column with no heading")
        rows[number] = dict(zip(keys, cells, strict=False))
    return Sheet(keys, rows)
