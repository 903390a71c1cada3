"""Reads plain text from a file, a folder of data files, or a data set on the Hub."""

import glob
import io
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from importlib import import_module
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Any, TextIO

from lacuna.common.errors import InputError, about, describe, unknown
from lacuna.common.files import user_path
from lacuna.common.iterables import batched
from lacuna.common.settings import Name, Settings
from lacuna.data.cells import column_key
from lacuna.data.sheets import Advice, read_sheet
from lacuna.data.text_files import read_text

_SHEETS = (".csv", ".tsv", ".xlsx")
_TABLES = (*_SHEETS, ".json", ".jsonl", ".parquet", ".arrow", ".gz", ".zst")
_CHUNK = 1 << 16
_READ_WHOLE = 100 * 2**20
"""A larger file is streamed, and must be UTF-8."""
logger = logging.getLogger(__name__)


class TextSource(Settings):
    """Where a corpus is."""

    use: Name
    """A text file, a data file, a folder of either, or a data set's id."""
    config: Name | None = None
    """The data set's configuration."""
    split: Name = "train"
    """The data set's split."""
    revision: Name | None = None
    """The data set's revision on the Hub."""
    column: Name = "text"
    """The column that holds the documents."""


def read_passages(
    text: TextSource, base: Path, encode: Callable[[str], Iterable[int]], end: int, length: int
) -> Iterator[list[int]]:
    """Yield the text in passages of `length` tokens. The token `end` follows each document."""
    pieces = (
        chain(encode(piece), [end] if last else []) for piece, last in read_pieces(text, base)
    )
    return (p for p in batched(chain.from_iterable(pieces), length) if len(p) == length)


def locate(use: str, base: Path) -> Path:
    """Return `use` as a path from `base`. It need not exist if it can be a data set's id."""
    path = user_path(use, base)
    is_path = path.suffix.lower() in (".txt", ".yaml", ".yml", *_TABLES) or use[0] in "./~"
    if is_path and not path.exists():
        raise InputError(f"{path}: there is no such file")
    return path


def import_datasets() -> ModuleType:
    """Import `datasets`, which by default reports even a local file to its download counter."""
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    return import_module("datasets")


def read_pieces(text: TextSource, base: Path) -> Iterator[tuple[str, bool]]:
    """Yield the text in pieces, each with whether a document ends there."""
    path = locate(text.use, base)
    if path.is_file() and path.suffix.lower() not in _TABLES:
        return ((chunk, False) for chunk in _plain_text(path))
    small = path.is_file() and path.stat().st_size <= _READ_WHOLE
    read = _sheet_documents if small and path.suffix.lower() in _SHEETS else _documents
    return ((document, True) for document in read(text, path))


def _plain_text(path: Path) -> Iterator[str]:
    try:
        with _open(path) as stream:
            while lines := stream.readlines(_CHUNK):
                yield "".join(lines)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None


def read_lines(path: Path) -> Iterator[str]:
    """Yield the lines of a file that may be larger than memory."""
    return (line for chunk in _plain_text(path) for line in io.StringIO(chunk))


def _open(path: Path) -> TextIO:
    if path.stat().st_size > _READ_WHOLE:
        return path.open(encoding="utf-8-sig")
    with about(path):
        return io.StringIO(read_text(path, logger.warning), newline=None)


def _sheet_documents(text: TextSource, path: Path) -> Iterator[str]:
    column = column_key(text.column)
    with about(path):
        sheet = read_sheet(path, None, [column], logger.warning, Advice())
    return (str(row[column]) for row in sheet.rows.values() if str(row[column] or "").strip())


def _documents(text: TextSource, path: Path) -> Iterator[str]:
    datasets = import_datasets()

    place = str(path) if path.exists() else text.use
    try:
        rows: Iterable[dict[str, Any]] = datasets.load_dataset(
            str(path.parent) if path.is_file() else place,
            text.config,
            data_files=glob.escape(path.name) if path.is_file() else None,
            split=text.split,
            revision=text.revision,
            streaming=True,
        )
        for number, row in enumerate(rows, 1):
            if text.column not in row:
                raise InputError(f"{place}: {unknown('column', text.column, row)}")
            document = row[text.column]
            if not isinstance(document, str | None):
                raise InputError(f"{place}: row {number}: {text.column} holds no text")
            if document and document.strip():
                yield document
    except InputError:
        raise
    except Exception as error:  # each format and transport has errors of its own
        raise InputError(f"{place}: cannot be read as a data set: {describe(error)}") from None
