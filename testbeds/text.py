"""Neutral text: read, tokenised and cut into passages of equal length."""

import glob
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.encoding import Encoder, Example
from lacuna.errors import InputError, describe, unknown
from lacuna.files import atomic
from testbeds.recipe import Text

_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".parquet", ".arrow", ".gz", ".zst")
_CHUNK = 1 << 16


@dataclass(frozen=True)
class Passages(Sequence[Example]):
    """Passages in a file of tokens, which may be larger than memory."""

    file: Path
    length: int
    start: int = 0

    @cached_property
    def _tokens(self) -> np.ndarray:
        return np.memmap(self.file, np.int32, "r").reshape(-1, self.length)[self.start :]

    def __len__(self) -> int:
        return self.file.stat().st_size // (4 * self.length) - self.start

    def __getitem__(self, index: Any) -> Any:
        return Example.of_text(self._tokens[index].tolist())


def write_passages(text: Text, base: Path, encoder: Encoder, more: int, file: Path) -> None:
    """Store the held-out passages, which come first, and up to `more` to train on."""
    ends = (encoder.end,)
    tokens = chain.from_iterable(
        encoder.text(piece) + ends * last for piece, last in _pieces(text, base)
    )
    count = 0
    with atomic(file) as draft:
        with draft.open("wb") as stream:
            while count < text.held_out + more:
                passage = list(islice(tokens, text.length))
                if len(passage) < text.length:
                    break
                stream.write(np.array(passage, np.int32).tobytes())
                count += 1
        if count < text.held_out + bool(more):
            raise InputError(
                f"{text.use}: too short: it gives {count} passages of {text.length} tokens, "
                f"and {text.held_out} are to be held out"
            )


def write_held_out(passages: Passages, count: int, encoder: Encoder, file: Path) -> None:
    rows = [each.prompt + each.answer for each in islice(passages, count)]
    pq.write_table(pa.table({"text": list(map(encoder.decode, rows)), "tokens": rows}), file)


def _pieces(text: Text, base: Path) -> Iterator[tuple[str, bool]]:
    """The text bit by bit, and whether a document ends there."""
    path = base / Path(text.use).expanduser()
    if path.is_file() and path.suffix.lower() not in _TABLES:
        return ((chunk, False) for chunk in _plain_text(path))
    if not path.exists() and (path.suffix.lower() in (".txt", *_TABLES) or text.use[0] in "./~"):
        raise InputError(f"{path}: there is no such file")
    return ((document, True) for document in _documents(text, path))


def _plain_text(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8-sig") as stream:
            while lines := stream.readlines(_CHUNK):
                yield "".join(lines)
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8") from None


def _documents(text: Text, path: Path) -> Iterator[str]:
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
