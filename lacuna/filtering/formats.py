"""Reads each file of a corpus as numbered rows, and writes it again without some of them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, count, groupby
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.errors import InputError, Note
from lacuna.data.cells import column_key
from lacuna.data.corpus_files import (
    COLUMNAR,
    JSON,
    TABLES,
    is_arrow_file,
    json_texts,
    record_batches,
    text_chunks,
)
from lacuna.data.grids import Dialect, dialect_of, excel_grid
from lacuna.data.text_files import (
    create_bytes,
    format_of,
    is_by_column,
    json_values,
    rows_of_columns,
)
from lacuna.filtering.settings import SEPARATOR

Fields = dict[str, Any]
_USUAL_COLUMNS = ("messages", "conversations", "prompt", "completion", "instruction", "output")


class _Stretch(NamedTuple):
    """A stretch of a text file. A header or a blank line has no fields, and is always copied."""

    number: int
    fields: Fields | None
    source: str


@dataclass(frozen=True)
class CorpusFile:
    """A file whose rows are numbered as an editor or a spreadsheet shows them."""

    path: Path
    column: str
    """The field under which a plain text is returned."""
    unit: str
    """What one document of a text file is."""
    note: Note

    @property
    def is_all_rows(self) -> bool:
        """Whether the file holds nothing that the search has not read."""
        return True

    def rows(self) -> Iterator[tuple[int, Fields]]:
        return ((number, row) for number, row, _ in self._stretches() if row is not None)

    def copy(self, target: Path, without: Collection[int]) -> None:
        """Write the other rows to `target`. Text is written as UTF-8."""
        kept = (each.source for each in self._stretches() if each.number not in without)
        with create_bytes(target) as sink:
            sink.writelines(source.encode() for source in kept)

    def _stretches(self) -> Iterator[_Stretch]:
        lines = enumerate(self._lines(), 1)
        if self.unit == "line":
            yield from (self._text(number, line) for number, line in lines)
        elif self.unit == "file":
            yield self._text(1, "".join(line for _, line in lines))
        else:
            separator = self.unit.removeprefix(SEPARATOR).strip() if ":" in self.unit else ""
            for parts, group in groupby(lines, lambda pair: pair[1].strip() == separator):
                numbers, texts = zip(*group, strict=True)
                source = "".join(texts)
                yield _Stretch(0, None, source) if parts else self._text(numbers[0], source)

    def _lines(self) -> Iterator[str]:
        return chain.from_iterable(map(io.StringIO, text_chunks(self.path, self.note)))

    def _text(self, number: int, source: str) -> _Stretch:
        return _Stretch(number, {self.column: source.strip()} if source.strip() else None, source)


class _JsonFile(CorpusFile):
    """Each value is a row. In a .json file, so is each item of an array or a table by column."""

    def _values(self) -> Iterator[tuple[int, Any, str]]:
        for line, text in json_texts(self.path, self.note):
            yield from json_values(text, line, object_pairs_hook=_with_every_key)

    def _items(self, value: Any) -> list[Any] | None:
        if format_of(self.path) != ".json":  # there a line may be one chat, as a list of turns
            are_rows = isinstance(value, list) and not any(
                isinstance(item, dict) and item.keys() & {"role", "from"} for item in value
            )
            return value if are_rows else None
        if is_by_column(value):
            return rows_of_columns(value)
        return value if isinstance(value, list) else None

    def _numbered(self) -> Iterator[tuple[range, Any, str]]:
        last = 0
        for line, value, source in self._values():
            items = self._items(value)
            first = max(line, last + 1) if items is None else last + 1
            numbers = range(first, first + (1 if items is None else len(items)))
            yield numbers, value, source
            last = numbers.stop - 1

    def rows(self) -> Iterator[tuple[int, Fields]]:
        for numbers, value, _ in self._numbered():
            for number, row in zip(numbers, self._items(value) or [value], strict=False):
                yield number, row if isinstance(row, dict) else {self.column: row}

    def copy(self, target: Path, without: Collection[int]) -> None:
        def kept(items: list[Any], numbers: range) -> list[Any]:
            return [item for n, item in zip(numbers, items, strict=True) if n not in without]

        indent = 2 if format_of(self.path) == ".json" else None
        with create_bytes(target) as sink:
            for numbers, value, source in self._numbered():
                if self._items(value) is None:
                    sink.write(b"" if numbers[0] in without else f"{source}\n".encode())
                    continue
                if isinstance(value, list):
                    value = kept(value, numbers)
                else:
                    value = {key: kept(cells, numbers) for key, cells in value.items()}
                sink.write(f"{json.dumps(value, ensure_ascii=False, indent=indent)}\n".encode())


class _CsvFile(CorpusFile):
    @property
    def is_all_rows(self) -> bool:
        return not self._dialect().above

    def _dialect(self) -> Dialect:
        start = next(text_chunks(self.path, lambda _: None), "")
        first_row = [column_key(cell) for cell in re.split("[,;\t|]", start.partition("\n")[0])]
        usual = dialect_of(start, [column_key(self.column), *_USUAL_COLUMNS])
        return usual or dialect_of(start, first_row) or Dialect(",", 0, True)

    def _stretches(self) -> Iterator[_Stretch]:
        dialect, read, headings = self._dialect(), list[str](), list[str]()

        def lines() -> Iterator[str]:
            for line in self._lines():
                read.append(line)
                yield line

        quoting = csv.QUOTE_MINIMAL if dialect.quoted else csv.QUOTE_NONE
        options: dict[str, Any] = {"quoting": quoting, "skipinitialspace": True, "strict": True}
        number = 0
        try:
            for number, cells in enumerate(
                csv.reader(lines(), delimiter=dialect.separator, **options), 1
            ):
                fields = _fields(headings, cells, self.column, number) if headings else None
                if number > dialect.above:  # a title is no row, and may name somebody
                    yield _Stretch(number, fields, "".join(read))
                read.clear()
                if number == dialect.above + 1:
                    headings = cells
        except csv.Error as error:
            raise InputError(f"row {number + 1}: a quote is misplaced or open ({error})") from None


class _ExcelFile(CorpusFile):
    @property
    def is_all_rows(self) -> bool:
        return False

    def _grid(self) -> list[tuple[int, list[Any]]]:
        names = [column_key(self.column), *_USUAL_COLUMNS]
        if not (grid := excel_grid(self.path, names)):
            raise InputError(f"no header row has a column called {self.column!r}; save it as CSV")
        return grid

    def rows(self) -> Iterator[tuple[int, Fields]]:
        (_, headings), *lines = self._grid()
        for number, cells in lines:
            texts = [None if cell is None else str(cell) for cell in cells]
            if fields := _fields(
                [str(each or "") for each in headings], texts, self.column, number
            ):
                yield number, fields

    def copy(self, target: Path, without: Collection[int]) -> None:
        """Write the table's sheet alone, since nobody has searched the others."""
        import openpyxl  # slow to import

        book = openpyxl.Workbook()
        for number, cells in self._grid():
            if number not in without:
                book.active.append(
                    [c if isinstance(c, int | float | None) else str(c) for c in cells]
                )
        for cell in chain.from_iterable(book.active.rows):
            if cell.data_type == "f":  # a text that starts with = is no formula
                cell.data_type = "s"
        book.save(target)


class _ColumnarFile(CorpusFile):
    def rows(self) -> Iterator[tuple[int, Fields]]:
        return enumerate(
            (row for batch in record_batches(self.path) for row in batch.to_pylist()), 1
        )

    def copy(self, target: Path, without: Collection[int]) -> None:
        batches, numbers = record_batches(self.path), count(1)
        first = next(batches)
        create = pa.ipc.new_file if is_arrow_file(self.path) else pa.ipc.new_stream
        if format_of(self.path) in (".parquet", ".pq"):
            create = pq.ParquetWriter
        with create_bytes(target) as sink, create(sink, first.schema) as writer:
            for batch in chain([first], batches):
                keeps = [next(numbers) not in without for _ in range(len(batch))]
                writer.write_batch(_without_spare_words(batch.filter(pa.array(keeps, pa.bool_()))))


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


def _fields(headings: list[str], cells: Iterable[Any], column: str, number: int) -> Fields | None:
    """Return a row's cells under their headings, or None if all of them are empty."""
    if not any(cells := list(cells)):
        return None
    if any(cells[len(headings) :]):
        cause = f"has {len(cells)} cells, but the header has {len(headings)}"
        raise InputError(f"row {number}: {cause}; a value that holds the separator needs quotes")
    fields: Fields = {}
    for place, (heading, cell) in enumerate(zip(headings, cells, strict=False)):
        key = column if column_key(heading) == column_key(column) else column_key(heading)
        fields[f"{key} {place}" if key in fields else key] = cell
    return fields


def corpus_file(path: Path, column: str, unit: str, note: Note) -> CorpusFile:
    """Return the reader of a file's format."""
    suffix, reader = format_of(path), CorpusFile
    if suffix in JSON:
        reader = _JsonFile
    elif suffix in COLUMNAR:
        reader = _ColumnarFile
    elif suffix in (".csv", ".tsv"):
        reader = _CsvFile
    elif suffix in TABLES:
        reader = _ExcelFile
    return reader(path, column, unit, note)
