"""Streams the documents of one file of a corpus, by the file's format."""

import io
from collections.abc import Iterable, Iterator, Sequence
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

_JSON, _COLUMNAR = (".json", ".jsonl", ".ndjson"), (".parquet", ".pq", ".arrow", ".feather")
TABLES = (*_JSON, *_COLUMNAR, ".csv", ".tsv", ".xlsx", ".xlsm")
TEXTS = ("", ".txt", ".text", ".md", ".markdown", ".rst", ".tex", ".log", ".eml", ".htm", ".html")
_CHUNK = 1 << 16
_READ_WHOLE = 100 * 2**20
"""A larger file is streamed, as is a compressed one, and must be UTF-8."""


def read_file(path: Path, column: str, note: Note) -> Iterator[Piece]:
    """Yield each row of a table as a document, or a text file in pieces as one."""
    with reading(path):
        if format_of(path) in TABLES:
            yield from ((text, True) for text in texts_of(table_rows(path, [column], note), column))
            return
        held = ""
        for chunk in _chunks(path, note):
            if "\0" in chunk or (not held and chunk.startswith(("%PDF-", "{\\rtf"))):
                raise InputError("is no plain text; extract its text, and save that as UTF-8")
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


def _chunks(path: Path, note: Note) -> Iterator[str]:
    """Yield whole lines of a file that may be larger than memory, many at a time."""
    stream: io.TextIOBase
    if is_compressed(path) or path.stat().st_size > _READ_WHOLE:
        stream = io.TextIOWrapper(open_bytes(path), "utf-8-sig")
    else:
        stream = io.StringIO(read_text(path, note), newline=None)
    with stream:
        while lines := stream.readlines(_CHUNK):
            yield "".join(lines)


def table_rows(path: Path, columns: Sequence[str], note: Note) -> Rows:
    """Yield rows with any of `columns`. A bare string in a JSON file is a cell of the first."""
    suffix, column = format_of(path), columns[0]
    if suffix == ".json" and not is_compressed(path):
        yield from json_rows(read_text(path, note), strings_as=column)
    elif suffix in _JSON:
        yield from _json_lines(_chunks(path, note), column, may_be_array=suffix == ".json")
    elif suffix in _COLUMNAR or (suffix in (".csv", ".tsv") and path.stat().st_size > _READ_WHOLE):
        rows = (row for batch in _batches(path, columns) for row in _columns(batch, columns))
        yield from enumerate(rows, 1)
    else:
        keys = {column_key(name): name for name in columns}
        sheet = read_sheet(path, None, keys, note, Advice())
        present = [key for key in keys if key in sheet.columns]
        for number, row in sheet.rows.items():
            yield number, {keys[k]: None if row.get(k) is None else str(row[k]) for k in present}


def _json_lines(chunks: Iterator[str], column: str, may_be_array: bool) -> Rows:
    line = 1
    for chunk in chunks:
        if may_be_array and line == 1 and not chunk.partition("\n")[0].rstrip().endswith("}"):
            chunk += "".join(chunks)  # one value over many lines can only be read whole
        yield from json_rows(chunk, line, strings_as=column)
        line += chunk.count("\n")


def _batches(path: Path, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
    suffix = format_of(path)
    with open_bytes(path) as stream:
        if suffix in (".parquet", ".pq"):
            yield from pq.ParquetFile(stream).iter_batches(1024)
        elif suffix in (".csv", ".tsv"):
            parse = pa.csv.ParseOptions(
                delimiter="\t" if suffix == ".tsv" else ",", newlines_in_values=True
            )
            convert = pa.csv.ConvertOptions(
                column_types=dict.fromkeys(columns, "string"),
                include_columns=columns,
                include_missing_columns=len(columns) > 1,
            )
            yield from pa.csv.open_csv(stream, parse_options=parse, convert_options=convert)
        elif stream.read(6) == b"ARROW1":
            yield from pa.ipc.open_file(pa.memory_map(str(path))).read_all().to_batches(1024)
        else:  # `datasets` saves Arrow's streaming format
            yield from pa.ipc.open_stream(pa.memory_map(str(path)))


def _columns(batch: pa.RecordBatch, columns: Sequence[str]) -> list[dict[str, Any]]:
    present = [column for column in columns if column in batch.schema.names]
    return (batch.select(present) if present else batch).to_pylist()
