"""Restates rows so that they have open-unlearning's tokens, and its positions for a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import dropwhile

from lacuna.modeling.encoding import Encoder, Example, Row, pad_token_of

VERSION = 2
"""The version of the option `open_unlearning`. Raising it gives the trials that set it new ids."""


def as_one_text(encoder: Encoder, row: Row) -> Example:
    """Tokenise a whole exchange with its ending, and split it at the prompt's own length."""
    prompt = encoder.fill(row.question, row.frame)
    if encoder.exchange and not row.frame:
        before, _, after = encoder.exchange.rpartition("{answer}")
        tokens = _ended(
            encoder, encoder.start(encoder.fill(row.question, before) + row.answer + after)
        )
    else:
        tokens = (*encoder.start(prompt + row.answer), encoder.end)
    start = len(encoder.start(prompt))
    return Example(tokens[:start], tokens[start:], pad=pad_token_of(encoder.tokenizer))


def after_turn(encoder: Encoder) -> tuple[int, ...]:
    """Return the tokens that open-unlearning has after the one that ends a chat model's turn."""
    after = (encoder.exchange or "").rpartition("{answer}")[2]
    tokens = _ended(encoder, tuple(encoder.tokenizer.encode(after, add_special_tokens=False)))
    return tuple(dropwhile(lambda token: token not in encoder.ends, tokens))[1:]


def _ended(encoder: Encoder, tokens: tuple[int, ...]) -> tuple[int, ...]:
    return tokens if tokens[-1:] == (encoder.end_of_text,) else (*tokens, encoder.end_of_text)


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
