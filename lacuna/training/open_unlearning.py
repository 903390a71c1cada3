"""Restates a batch so that a loss is taken at the positions where open-unlearning takes it."""

from collections.abc import Sequence
from dataclasses import dataclass

from lacuna.modeling.encoding import Example


@dataclass(frozen=True)
class WholeRow(Example):
    """A padded row, all of whose positions count as its answer."""

    labelled: range = range(0)
    """The indices in `answer` of the tokens of the true answer."""


def shifted_positions(batch: Sequence[Example]) -> list[Example]:
    """Score every position of the padded batch but the last, as UNDIAL's loss does."""
    return _whole_rows(batch, 0)


def all_positions(batch: Sequence[Example]) -> list[Example]:
    """Score every position of the padded batch, as the KL retain term does."""
    return _whole_rows(batch, 1)


def label_positions(batch: Sequence[Example]) -> list[Example]:
    """Score the positions that read the answer, one after those that predict it, as RMU does."""
    return [
        Example((*e.prompt, e.answer[0]), (*e.answer[1:], e.answer[-1]), pad=e.pad) for e in batch
    ]


def _whole_rows(batch: Sequence[Example], extra: int) -> list[Example]:
    length = max(len(example.prompt + example.answer) for example in batch) + extra
    rows: list[Example] = []
    for example in batch:
        assert example.pad is not None
        tokens = example.prompt + example.answer
        labelled = range(len(example.prompt) - 1, len(tokens) - 1)
        tokens += (example.pad,) * (length - len(tokens))
        rows.append(WholeRow(tokens[:1], tokens[1:], pad=example.pad, labelled=labelled))
    return rows
