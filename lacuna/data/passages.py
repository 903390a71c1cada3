"""Passages of tokens in an Arrow file, which is memory-mapped and may be larger than memory."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lacuna.common.iterables import batched
from lacuna.modeling.encoding import Example

PASS_TOKENS = 2048
"""The most tokens of a passage that is cut from a corpus."""
_SCHEMA = pa.schema({"tokens": pa.list_(pa.int32()), "source": pa.int32()})
_WITH_PROMPTS = pa.schema([*_SCHEMA, ("prompt", pa.int32()), ("ignored", pa.list_(pa.int32()))])
_BATCH = 1024


def write_passages(sources: Iterable[Iterable[list[int]]], file: Path) -> None:
    """Store the passages of each source in turn."""
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, _SCHEMA) as writer:
        for number, passages in enumerate(sources):
            for batch in batched(passages, _BATCH):
                writer.write(pa.record_batch([batch, [number] * len(batch)], schema=_SCHEMA))


def write_examples(examples: Iterable[tuple[Example, int]], file: Path) -> None:
    """Store examples with the lengths of their prompts. Each comes with its source's number."""
    with pa.OSFile(str(file), "wb") as sink, pa.ipc.new_file(sink, _WITH_PROMPTS) as writer:
        for batch in batched(examples, _BATCH):
            rows = ((e.prompt + e.answer, source, len(e.prompt), e.ignored) for e, source in batch)
            columns = list(map(list, zip(*rows, strict=True)))
            writer.write(pa.record_batch(columns, schema=_WITH_PROMPTS))


@dataclass(frozen=True, eq=False)
class StoredPassages(Sequence[Example]):
    """Some of a file's passages, as examples in which all is scored but a stored prompt."""

    table: pa.Table
    numbers: Sequence[int] | np.ndarray
    """The rows of `table` that belong to this sequence."""
    text_start: tuple[int, ...]
    pad: int | None = None

    @classmethod
    def open(cls, file: Path, text_start: tuple[int, ...]) -> "StoredPassages":
        table = pa.ipc.open_file(pa.memory_map(str(file))).read_all()
        return cls(table, range(len(table)), text_start)

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return replace(self, numbers=self.numbers[index])
        tokens = tuple(self.tokens(index))
        if "prompt" in self.table.column_names:
            prompt = self.table["prompt"][self.numbers[index]].as_py()
            has_ignored = "ignored" in self.table.column_names
            ignored = self.table["ignored"][self.numbers[index]].as_py() if has_ignored else ()
            return Example(tokens[:prompt], tokens[prompt:], pad=self.pad, ignored=tuple(ignored))
        # After a BOS token, the passage's first token is predicted too.
        return replace(Example.of_text((*self.text_start, *tokens)), pad=self.pad)

    def of_source(self, source: int) -> "StoredPassages":
        return replace(self, numbers=np.flatnonzero(self.table["source"].to_numpy() == source))

    def tokens(self, index: int) -> list[int]:
        return self.table["tokens"][self.numbers[index]].values.tolist()

    @cached_property
    def longest(self) -> int:
        """The most tokens that any passage of the file has as an example."""
        return pc.max(pc.list_value_length(self.table["tokens"])).as_py() + len(self.text_start)

    def deal(self, count: int) -> list["StoredPassages"]:
        """Cut into `count` parts: by source if there are so many sources, and else evenly."""
        starts = np.unique(self.table["source"].to_numpy(), return_index=True)[1].tolist()
        if len(starts) != count:
            starts = [number * len(self) // count for number in range(count)]
        return [self[start:end] for start, end in pairwise([*starts, len(self)])]
