"""Plain text from a file, a folder of data files, or a data set on the Hub."""

import glob
import os
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from lacuna.common.errors import InputError, describe, unknown
from lacuna.common.settings import Settings

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz", ".zst")
_CHUNK = 1 << 16
_Name = Annotated[str, Field(min_length=1)]


class TextSource(Settings):
    use: _Name
    config: _Name | None = None
    split: _Name = "train"
    revision: _Name | None = None
    column: _Name = "text"


def read_passages(
    text: TextSource, base: Path, encode: Callable[[str], Iterable[int]], end: int, length: int
) -> Iterator[list[int]]:
    """The text from its start, `length` tokens at a time. The token `end` follows each document."""
    tokens = chain.from_iterable(
        chain(encode(piece), [end] * last) for piece, last in _pieces(text, base)
    )
    while len(passage := list(islice(tokens, length))) == length:
        yield passage


def locate(use: str, base: Path) -> Path:
    """The path that `use` would be. It need not exist if `use` can be a data set's id."""
    path = base / Path(use).expanduser()
    if not path.exists() and (
        path.suffix.lower() in (".txt", ".yaml", ".yml", *_TABLES) or use[0] in "./~"
    ):
        raise InputError(f"{path}: there is no such file")
    return path


def _pieces(text: TextSource, base: Path) -> Iterator[tuple[str, bool]]:
    """The text bit by bit, and whether a document ends there."""
    path = locate(text.use, base)
    if path.is_file() and path.suffix.lower() not in _TABLES:
        return ((chunk, False) for chunk in _plain_text(path))
    return ((document, True) for document in _documents(text, path))


def _plain_text(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            while lines := stream.readlines(_CHUNK):
                yield "".join(lines)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None


def _documents(text: TextSource, path: Path) -> Iterator[str]:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # else even a local file is reported
    import datasets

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
