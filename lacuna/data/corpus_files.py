"""Streams one file of a corpus as numbered rows, and writes it again without some of them.

pyarrow reads the columnar formats, and `datasets` a data set. CSV and JSON go through the standard
library, since a kept row must keep its own text, and the rows need not share a schema.
"""

import json
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, groupby, islice, pairwise
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.errors import InputError, about, unknown
from lacuna.data.cells import Unclear, column_key, is_blank
from lacuna.data.grids import EXCEL, Grid
from lacuna.data.sheets import JSON, PARQUET
from lacuna.data.text_files import (
    blocks_of,
    create_bytes,
    format_of,
    json_values,
    lines_of,
    open_bytes,
    reading,
)

Piece = tuple[str, bool]
"""A stretch of text, and whether a document ends with it."""
Fields = dict[str, Any]
Rows = Iterator[tuple[int, Fields]]
"""The rows of a file, numbered as an editor or a spreadsheet shows them."""

TEXTS = ("", ".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".log", ".eml", ".htm", ".html")
_USUAL_COLUMNS = ("messages", "conversations", "prompt", "completion", "instruction", "output")
_BATCH = 1024


@dataclass(frozen=True)
class CorpusFile:
    """The base class of the formats. Errors do not name the file, which is left to the caller."""

    path: Path
    column: str
    """The field that holds a row's text."""

    def rows(self) -> Rows:
        raise NotImplementedError

    def copy(self, target: Path, without: Collection[int]) -> None:
        """Write the other rows to `target`. Text is written as UTF-8."""
        raise NotImplementedError

    @property
    def is_all_rows(self) -> bool:
        """Whether the file holds its rows and no more, such as a title, so it may be copied."""
        return True

    def pieces(self) -> Iterator[Piece]:
        """Yield each row's text as a document, unless it is blank."""
        for number, row in self._rows_of_text():
            if self.column not in row:
                raise InputError(f"row {number}: {unknown('column', self.column, row)}")
            if not isinstance(text := row[self.column], str | None):
                raise InputError(f"row {number}: {self.column} holds no text")
            if text and text.strip():
                yield text, True

    def _rows_of_text(self) -> Rows:
        return self.rows()


@dataclass(frozen=True)
class TextFile(CorpusFile):
    unit: str = "file"
    """A row is the `file`, a `line`, a `paragraph`, or what lines of `separator:TEXT` enclose."""

    def rows(self) -> Rows:
        return ((n, {self.column: text.strip()}) for n, text in self._parts() if n and text.strip())

    def copy(self, target: Path, without: Collection[int]) -> None:
        write_rows(target, (text for number, text in self._parts() if number not in without))

    def pieces(self) -> Iterator[Piece]:
        """Yield the file as one document, which may be larger than memory."""
        texts = map("".join, blocks_of(lines_of(self.path)))
        return ((text, not following) for text, following in pairwise(chain(texts, [""])))

    def _parts(self) -> Iterator[tuple[int, str]]:
        """Yield the rows with their first lines' numbers, and what parts them with 0."""
        lines = enumerate(lines_of(self.path), 1)
        if self.unit == "line":
            yield from lines
        elif self.unit == "file":
            yield 1, "".join(line for _, line in lines)
        else:
            separator = self.unit.partition(":")[2].strip()
            for is_separator, group in groupby(lines, lambda pair: pair[1].strip() == separator):
                numbers, texts = zip(*group, strict=True)
                yield 0 if is_separator else numbers[0], "".join(texts)


class JsonFile(CorpusFile):
    """Each value is a row. So is each item of an array, or of a table by column in a .json file."""

    def rows(self) -> Rows:
        for items, _, _ in self._values():
            for number, row in items.items():
                yield number, row if isinstance(row, dict) else {self.column: row}

    def copy(self, target: Path, without: Collection[int]) -> None:
        def texts() -> Iterator[str]:
            for items, table, source in self._values():
                kept = [row for number, row in items.items() if number not in without]
                if table is None:
                    yield f"{source}\n" if kept else ""
                    continue
                by_column = isinstance(table, dict)
                value = {key: [row[key] for row in kept] for key in table} if by_column else kept
                yield f"{json.dumps(value, ensure_ascii=False, indent=indent)}\n"

        indent = 2 if format_of(self.path) == ".json" else None
        write_rows(target, texts())

    def _values(self) -> Iterator[tuple[dict[int, Any], Any, str]]:
        """Yield each value's rows by number, the value if it is a table of rows, and its source."""
        last, in_lines = 0, format_of(self.path) != ".json"
        for line, value, source in json_values(self.path, object_pairs_hook=_with_every_key):
            if isinstance(value, list) and not (in_lines and any(map(_is_turn, value))):
                rows, table = value, value
            elif not in_lines and _is_by_column(value):
                cells = zip(*value.values(), strict=True)
                rows, table = [dict(zip(value, row, strict=True)) for row in cells], value
            else:
                rows, table, last = [value], None, max(last, line - 1)
            yield dict(enumerate(rows, last + 1)), table, source
            last += len(rows)


class _CsvFile(CorpusFile):
    @cached_property
    def _grid(self) -> Grid:
        return Grid(self.path, [column_key(self.column), *_USUAL_COLUMNS], any_header=True)

    @property
    def is_all_rows(self) -> bool:
        return all(header.number == 1 for header in islice(self._grid, 1))

    def rows(self) -> Rows:
        keys: list[str] = []
        for row in self._grid:
            if all(map(is_blank, row.cells)):
                continue
            if not keys:
                keys = [column_key(str(heading or "")) for heading in row.cells]
                own = [self.column if key == column_key(self.column) else key for key in keys]
                fields = [f"{key} {n}" if key in own[:n] else key for n, key in enumerate(own)]
                continue
            row.check_width(keys)
            texts = (None if cell is None else str(_stored(cell)) for cell in row.cells)
            yield row.number, dict(zip(fields, texts, strict=False))

    def copy(self, target: Path, without: Collection[int]) -> None:
        """Leave out any title too, since nobody has searched it."""
        write_rows(target, (row.source for row in self._grid if row.number not in without))


class _ExcelFile(_CsvFile):
    @property
    def is_all_rows(self) -> bool:
        return False

    def copy(self, target: Path, without: Collection[int]) -> None:
        """Write the table's sheet alone, since nobody has searched the others."""
        import openpyxl  # slow to import

        book = openpyxl.Workbook()
        for row in self._grid:
            if row.number not in without:
                book.active.append(list(map(_stored, row.cells)))
        for cell in chain.from_iterable(book.active.rows):
            if cell.data_type == "f":  # a text that starts with = is no formula
                cell.data_type = "s"
        book.save(target)


class _ColumnarFile(CorpusFile):
    def rows(self) -> Rows:
        return enumerate((row for batch in self._batches() for row in batch.to_pylist()), 1)

    def _rows_of_text(self) -> Rows:
        """Leave out the other columns, which may hold images or tokens."""
        column = self.column
        narrow = (b.select([column]) if column in b.schema.names else b for b in self._batches())
        return enumerate((row for batch in narrow for row in batch.to_pylist()), 1)

    def copy(self, target: Path, without: Collection[int]) -> None:
        batches, numbers = self._batches(), count(1)
        first = next(batches)
        create = pa.ipc.new_file if self._is_arrow_file() else pa.ipc.new_stream
        if format_of(self.path) in PARQUET:
            create = pq.ParquetWriter
        with create_bytes(target) as sink, create(sink, first.schema) as writer:
            for batch in chain([first], batches):
                keeps = [next(numbers) not in without for _ in range(len(batch))]
                writer.write_batch(_without_spare_words(batch.filter(pa.array(keeps, pa.bool_()))))

    def _batches(self) -> Iterator[pa.RecordBatch]:
        if format_of(self.path) in PARQUET:
            with open_bytes(self.path) as stream:
                yield from pq.ParquetFile(stream).iter_batches(_BATCH)
        elif self._is_arrow_file():
            file = pa.ipc.open_file(pa.memory_map(str(self.path)))
            for batch in map(file.get_batch, range(file.num_record_batches)):
                yield from pa.table(batch).to_batches(_BATCH)
        else:
            yield from pa.ipc.open_stream(pa.memory_map(str(self.path)))

    def _is_arrow_file(self) -> bool:
        """Tell Arrow's file format from its streaming format, which `datasets` saves."""
        with open_bytes(self.path) as stream:
            return stream.read(6) == b"ARROW1"


TABLES: dict[str, type[CorpusFile]] = {
    **dict.fromkeys(JSON, JsonFile),
    **dict.fromkeys((".csv", ".tsv"), _CsvFile),
    **dict.fromkeys(EXCEL, _ExcelFile),
    **dict.fromkeys((*PARQUET, ".arrow", ".feather"), _ColumnarFile),
}


def corpus_file(path: Path, column: str, unit: str = "file") -> CorpusFile:
    """Return the reader of a file's format."""
    table = TABLES.get(format_of(path))
    return table(path, column) if table else TextFile(path, column, unit)


def read_file(path: Path, column: str) -> Iterator[Piece]:
    """Yield each row of a table as a document, or a text file in pieces as one."""
    with about(path), reading():
        yield from corpus_file(path, column).pieces()


def write_rows(target: Path, texts: Iterable[str]) -> None:
    with create_bytes(target) as sink:
        sink.writelines(text.encode() for text in texts)


def _stored(cell: Any) -> Any:
    return cell.stored if isinstance(cell, Unclear) else cell


def _is_turn(item: Any) -> bool:
    """A line of JSON Lines may be one chat, as a list of turns."""
    return isinstance(item, dict) and ("role" in item or "from" in item)


def _is_by_column(table: Any) -> bool:
    """A list of objects is no column, but one row's chat."""
    columns = table.values() if isinstance(table, dict) else ()
    are_lists = all(isinstance(c, list) and not (c and isinstance(c[0], dict)) for c in columns)
    return are_lists and len({len(c) for c in columns}) == 1


def _with_every_key(pairs: list[tuple[str, Any]]) -> Fields:
    """Keep the earlier values of a repeated key too, since they are in the line that is copied."""
    fields = dict(pairs)
    if len(fields) < len(pairs):
        fields |= {
            f"{key} {n}": value for n, (key, value) in enumerate(pairs) if value != fields[key]
        }
    return fields


def _without_spare_words(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Encode the categorical columns again, whose dictionaries still hold the dropped values."""
    columns = [
        column.dictionary_decode().dictionary_encode().cast(column.type)
        if pa.types.is_dictionary(column.type)
        else column
        for column in batch.columns
    ]
    return pa.record_batch(columns, schema=batch.schema)
