"""Neutral text, stored as passages of equal length."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lacuna.common.errors import InputError
from lacuna.common.files import atomic
from lacuna.data.documents import read_passages
from lacuna.data.testbed import TEXT
from lacuna.modeling.encoding import Encoder, Example
from lacuna.modeling.models import context_length
from lacuna.modeling.types import CausalLM
from lacuna.testbeds.common.recipe import Text


@dataclass(frozen=True)
class Passages(Sequence[Example]):
    """Passages in a memory-mapped file of tokens, which may be larger than memory."""

    file: Path
    length: int
    start: int = 0
    text_start: tuple[int, ...] = ()
    """The tokens that go before each passage."""

    @cached_property
    def _tokens(self) -> np.ndarray:
        return np.memmap(self.file, np.int32, "r").reshape(-1, self.length)[self.start :]

    def __len__(self) -> int:
        return self.file.stat().st_size // (4 * self.length) - self.start

    def __getitem__(self, index: Any) -> Any:
        return Example.of_text(self._tokens[index].tolist(), self.text_start)


def write_passages(text: Text, base: Path, encoder: Encoder, more: int, file: Path) -> None:
    """Store the held-out passages, which come first, and up to `more` to train on."""
    with atomic(file) as draft, draft.open("wb") as stream:
        for passage in _first_passages(text, base, encoder, more):
            stream.write(np.array(passage, np.int32).tobytes())


def _first_passages(text: Text, base: Path, encoder: Encoder, more: int) -> Iterator[list[int]]:
    passages = read_passages(text, base, encoder, text.length, encoder.end_of_text)
    count = 0
    for passage in islice(passages, text.held_out + more):
        yield passage
        count += 1
    if count < text.held_out + bool(more):
        raise InputError(
            f"{text.use}: too short: it gives {count} passages of {text.length} tokens, "
            f"and {text.held_out} are to be held out"
        )


def write_held_out(rows: Sequence[Sequence[int]], encoder: Encoder, folder: Path) -> None:
    table = pa.table({"text": list(map(encoder.decode, rows)), "tokens": rows})
    pq.write_table(table, folder / TEXT)


def write_text(use: str, base: Path, encoder: Encoder, meta: CausalLM, folder: Path) -> None:
    """Give a testbed that was not built here its held-out text."""
    text = Text(use=use, length=256)
    if text.length > context_length(meta):
        raise InputError(f"the model cannot read passages of {text.length} tokens")
    write_held_out(list(_first_passages(text, base, encoder, 0)), encoder, folder)
