"""Reads CSV, TSV, JSON Lines and parquet files as people save them, and converts no cell."""

import csv
import io
import json
import re
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.errors import InputError, Note, about

_SEPARATORS = ",;\t|"
_TITLE_ROWS = 50


@dataclass(frozen=True)
class Sheet:
    columns: list[str]
    """The headings, normalised by `column_key`."""
    rows: dict[int, dict[str, Any]]
    """The rows by their number in the file, counted from 1. Blank rows are left out."""


def column_key(heading: str) -> str:
    """Normalise a heading, so that `Driver's  License` equals `drivers_license`."""
    plain = re.sub("['\u2019]", "", unicodedata.normalize("NFKC", heading).casefold())
    return re.sub(r"[\s_!-/:-@\[-`{-~\ufeff\u200b]+", "_", plain).strip("_")


@dataclass(frozen=True)
class Advice:
    """Endings for messages, which tell the user of the settings that can solve a problem."""

    undecodable: str = ""
    guessed_encoding: str = ""
    no_header: str = ""


def read_sheet(
    path: Path, encoding: str | None, names: Collection[str], note: Note, advice: Advice
) -> Sheet:
    """Read a file by its suffix. In CSV and TSV, the header is a row with one of `names`."""
    suffix = path.suffix.lower()
    try:
        if suffix in (".parquet", ".pq"):
            return _read_parquet(path)
        if suffix in (".jsonl", ".ndjson", ".json"):
            return _read_json_lines(_decode(path, encoding, note, advice))
        if suffix in (".csv", ".tsv", ".txt"):
            return _read_delimited(_decode(path, encoding, note, advice), names, advice)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot be read: {getattr(error, 'strerror', None) or error}") from None
    raise InputError("expected a .csv, .tsv, .jsonl or .parquet file")


def _decode(path: Path, encoding: str | None, note: Note, advice: Advice) -> str:
    data = path.read_bytes()
    try:
        return data.decode(encoding or json.detect_encoding(data)).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"records.encoding: {encoding!r} is no known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        # Excel's plain "CSV" is Windows-1252 in western locales. A file that also holds UTF-8
        # is a mixture, which no encoding reads.
        if encoding or not data.decode("utf-8", "ignore").isascii():
            cause = f"not {error.encoding} text; save the file as UTF-8{advice.undecodable}"
            raise InputError(f"row {line}: {cause}") from None
    text = _decode(path, "cp1252", note, advice)
    sample = next(word for word in re.split(r"[\s,;]", text) if not word.isascii())
    guess = f"is read as Windows-1252: row {line} has {sample!r}{advice.guessed_encoding}"
    note(f"{path} is not UTF-8, and {guess}")
    return text


def _keys(headings: list[str]) -> list[str]:
    keys = list(map(column_key, headings))
    for column, key in enumerate(keys):
        if key and key in keys[:column]:
            first = headings[keys.index(key)]
            raise InputError(f"the columns {first!r} and {headings[column]!r} have the same name")
    return keys


def _read_parquet(path: Path) -> Sheet:
    with path.open("rb") as stream:
        table = pq.read_table(stream)
    table = table.select([i for i, n in enumerate(table.column_names) if "__index_" not in n])
    keys = _keys(table.column_names)
    return Sheet(keys, dict(enumerate(table.rename_columns(keys).to_pylist(), 1)))


def _read_json_lines(text: str) -> Sheet:
    def keyed(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return dict(zip(_keys([key for key, _ in pairs]), (v for _, v in pairs), strict=True))

    rows = {}
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            with about(f"row {number}"):
                try:
                    rows[number] = json.loads(line, object_pairs_hook=keyed)
                except json.JSONDecodeError as error:
                    cause = f"{error.msg} at character {error.colno}"
                    if re.search(r'":\s*0\d', line):
                        cause = "a number with a leading zero needs quotes"
                    raise InputError(f"not one whole JSON object on its line: {cause}") from None
                if not isinstance(rows[number], dict):
                    raise InputError("expected one JSON object on each line")
    return Sheet(list(dict.fromkeys(key for row in rows.values() for key in row)), rows)


def _read_delimited(text: str, names: Collection[str], advice: Advice) -> Sheet:
    # The header is the widest early row with a name column, which also settles the separator.
    candidates = [
        (sum(map(bool, keys)), -number, separator)
        for separator in _SEPARATORS
        for number, cells in islice(_cells(text, separator, strict=False), _TITLE_ROWS)
        if {*(keys := list(map(column_key, cells)))} & {*names}
    ]
    if not candidates:
        wanted = " or ".join(map(repr, names))
        raise InputError(f"no header row has a column called {wanted}{advice.no_header}")
    _, above, separator = max(candidates, key=lambda candidate: candidate[:2])
    (number, headings), *lines = islice(_cells(text, separator), -above - 1, None)
    with about(f"row {number}"):
        keys = _keys(headings)
    width = max(column for column, key in enumerate(keys, 1) if key)
    rows = {}
    for number, cells in lines:
        filled = [column for column, cell in enumerate(cells) if cell.strip()]
        if not filled:
            continue
        if len(cells) < width or filled[-1] >= len(keys):
            raise InputError(
                f"row {number}: has {len(cells)} cells, but the header has {len(keys)}; "
                f"a value that holds {separator!r} needs quotes, and a missing one an empty cell"
            )
        for column in filled:
            # Tools that write row numbers leave their heading empty.
            if not keys[column] and not (column == 0 and cells[0].strip().isdecimal()):
                raise InputError(f"row {number}: {cells[column]!r} is in a column with no heading")
        rows[number] = dict(zip(keys, cells, strict=False))
    return Sheet([key for key in keys if key], rows)


def _cells(text: str, separator: str, *, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
    lines = io.StringIO(text, newline=None)
    number = 0
    try:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
        for number, cells in enumerate(reader, 1):
            yield number, cells
    except csv.Error as error:
        if strict:
            raise InputError(f"row {number + 1}: a quote is misplaced or open ({error})") from None
