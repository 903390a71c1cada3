"""Streams the documents of one file of a corpus, by the file's format."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from lacuna.common.errors import InputError, Note, about, unknown
from lacuna.data.cells import column_key
from lacuna.data.sheets import Advice, read_sheet
from lacuna.data.text_files import (
    READ_ERRORS,
    format_of,
    is_compressed,
    json_rows,
    open_bytes,
    read_text,
)

Piece = tuple[str, bool]
"""A stretch of text, and whether a document ends with it."""
Rows = Iterable[tuple[int, dict[str, Any]]]
"""The rows of a table, each with its number."""

JSON, COLUMNAR = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq", ".arrow", ".feather")
TABLES = (*JSON, *COLUMNAR, ".csv", ".tsv", ".xlsx", ".xlsm")
TEXTS = ("", ".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".log", ".eml", ".htm", ".html")
_CHUNK = 1 << 16
_READ_WHOLE = 100 * 2**20
"""A larger file is streamed, as is a compressed one, and must be UTF-8."""


def read_file(path: Path, column: str, note: Note) -> Iterator[Piece]:
    """Yield each row of a table as a document, or a text file in pieces as one."""
    with reading(path):
        if format_of(path) in TABLES:
            yield from ((text, True) for text in texts_of(_table_rows(path, column, note), column))
            return
        held = ""
        for chunk in text_chunks(path, note):
            if held:
                yield held, False
            held = chunk
        if held:
            yield held, True


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn what goes wrong in the block into an `InputError` that names the file."""
    with about(path):
        try:
            yield
        except UnicodeDecodeError as error:
            raise InputError(f"not UTF-8 text ({error.reason}); save it as UTF-8") from None
        except READ_ERRORS as error:
            raise InputError(f"cannot be read: {error}") from None


def texts_of(rows: Rows, column: str) -> Iterator[str]:
    """Yield a column's texts, without the blank ones."""
    for number, row in rows:
        if column not in row:
            raise InputError(f"row {number}: {unknown('column', column, row)}")
        if not isinstance(text := row[column], str | None):
            raise InputError(f"row {number}: {column} holds no text")
        if text and text.strip():
            yield text


def text_chunks(path: Path, note: Note) -> Iterator[str]:
    """Yield whole lines of a file that may be larger than memory, many at a time."""
    stream: io.TextIOBase
    if is_compressed(path) or path.stat().st_size > _READ_WHOLE:
        stream = io.TextIOWrapper(open_bytes(path), "utf-8-sig")
    else:
        stream = io.StringIO(read_text(path, note), newline=None)
    is_first = True
    with stream:
        while lines := stream.readlines(_CHUNK):
            chunk = "".join(lines)
            if "\0" in chunk or (is_first and chunk.startswith(("%PDF-", "{\\rtf"))):
                raise InputError("is no plain text; extract its text, and save that as UTF-8")
            yield chunk
            is_first = False


def _table_rows(path: Path, column: str, note: Note) -> Rows:
    """Yield a table's rows. A bare string in a JSON file is a cell of `column`."""
    suffix = format_of(path)
    if suffix in JSON:
        for line, text in json_texts(path, note):
            yield from json_rows(text, line, strings_as=column)
    elif suffix in COLUMNAR or (suffix in (".csv", ".tsv") and path.stat().st_size > _READ_WHOLE):
        batches = record_batches(path) if suffix in COLUMNAR else _csv_batches(path, column)
        narrow = (b.select([column]) if column in b.schema.names else b for b in batches)
        yield from enumerate((row for batch in narrow for row in batch.to_pylist()), 1)
    else:
        key = column_key(column)
        for number, row in read_sheet(path, None, [key], note, Advice()).rows.items():
            yield number, {column: None if row.get(key) is None else str(row[key])}


def json_texts(path: Path, note: Note) -> Iterator[tuple[int, str]]:
    """Yield a JSON file in pieces that hold whole values, each with its first line's number."""
    may_be_array, line = format_of(path) == ".json", 1
    if may_be_array and not is_compressed(path):
        yield line, read_text(path, note)
        return
    for chunk in (chunks := text_chunks(path, note)):
        if may_be_array and line == 1 and not chunk.partition("\n")[0].rstrip().endswith("}"):
            chunk += "".join(chunks)  # one value over many lines can only be read whole
        yield line, chunk
        line += chunk.count("\n")


def record_batches(path: Path) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a parquet or Arrow file in batches."""
    with open_bytes(path) as stream:
        if format_of(path) in (".parquet", ".pq"):
            yield from pq.ParquetFile(stream).iter_batches(1024)
        elif is_arrow_file(path):
            yield from pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches(1024)
        else:
            yield from pa.ipc.open_stream(pa.memory_map(str(path)))


def is_arrow_file(path: Path) -> bool:
    """Tell Arrow's file format from its streaming format, which `datasets` saves."""
    with open_bytes(path) as stream:
        return stream.read(6) == b"ARROW1"


def _csv_batches(path: Path, column: str) -> Iterator[pa.RecordBatch]:
    delimiter = "\t" if format_of(path) == ".tsv" else ","
    parse = pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True)
    convert = pa.csv.ConvertOptions(column_types={column: "string"}, include_columns=[column])
    with open_bytes(path) as stream:
        yield from pa.csv.open_csv(stream, parse_options=parse, convert_options=convert)
