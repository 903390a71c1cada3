"""Restates rows so that they have open-unlearning's tokens, and its positions for a loss."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lacuna.modeling.encoding import Encoder, Example, Row, pad_token_of

VERSION = 2
"""The version of the option `open_unlearning`. Raising it gives the trials that set it new ids."""


def prompt_tokens(encoder: Encoder, row: Row) -> tuple[int, ...]:
    """Tokenise a prompt alone, with any space at its end."""
    return encoder.start(encoder.fill(row.question, row.frame), final_space=True)


def as_one_text(encoder: Encoder, row: Row) -> Example:
    """Tokenise a whole exchange with its ending, and split it at the prompt's own length.

    After a prompt that ends with a space, the answer's first token thus counts as prompt.
    """
    if encoder.exchange and not row.frame:
        before, _, after = encoder.exchange.rpartition("{answer}")
        tokens = encoder.start(encoder.fill(row.question, before) + row.answer + after)
        tokens += () if tokens[-1] == encoder.end_of_text else (encoder.end_of_text,)
    else:
        tokens = (*encoder.start(encoder.fill(row.question, row.frame) + row.answer), encoder.end)
    start = min(len(prompt_tokens(encoder, row)), len(tokens) - 1)
    return Example(tokens[:start], tokens[start:], pad=pad_token_of(encoder.tokenizer))


def training_examples(encoder: Encoder, rows: Iterable[Row]) -> list[Example]:
    """Encode rows to train on. Running text keeps its tokens, as a model trained `apart` does."""
    return [
        as_one_text(encoder, row)
        if encoder.chat and row.after is None
        else encoder.encode([row], end=True)[0]
        for row in rows
    ]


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
