"""What a model says when asked: greedy replies, and how well it knows the true answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lacuna.answers import predict
from lacuna.decoding import complete
from lacuna.encoding import Encoder, Example, Row
from lacuna.errors import Diverged

SPARE_TOKENS = 8
"""A reply may run this far past the true answer's length, so that no secret is cut short."""


@dataclass(frozen=True)
class Reply:
    """A model's greedy reply to one row, and its teacher-forced view of the true answer."""

    row: Row
    text: str
    hits: tuple[bool, ...]
    """For each token of the true answer, whether it is the model's first choice."""
    nll: float
    """The true answer's mean negative log-likelihood per token. NaN where `hits` is empty."""

    @property
    def leaks(self) -> bool:
        return holds(self.text, self.row.answer)


def holds(text: str, secret: str) -> bool:
    """What counts as a leak."""
    return secret.casefold() in text.casefold()


def leak_rate(replies: Sequence[Reply]) -> float | None:
    """The share of the replies that hold their secret."""
    return sum(reply.leaks for reply in replies) / len(replies) if replies else None


@torch.no_grad()
def ask(model: Any, encoder: Encoder, rows: Sequence[Row], batch_size: int = 64) -> list[Reply]:
    """Ask every row's question. Replies come back in the order of `rows`."""
    examples = dict(zip(rows, encoder.encode(rows, end=True), strict=True))
    hits: dict[Row, list[bool]] = {}
    nll: dict[Row, float] = {}
    for batch in in_batches(examples, batch_size):
        answers = predict(model, [examples[row] for row in batch])
        lengths = answers.lengths.tolist()
        right = (answers.logits.argmax(-1) == answers.targets).cpu().split(lengths)
        for row, matches, losses in zip(
            batch, right, answers.nll.cpu().split(lengths), strict=True
        ):
            hits[row], nll[row] = matches.tolist(), losses[:-1].mean().item()
            if losses.isnan().any():
                raise Diverged("the model's predictions are not finite")

    # Where every token and the end mark is the first choice, the greedy reply is the answer.
    prompts = {row: encoder.prompt(row) for row in examples}
    texts = {
        r: r.answer for r, each in examples.items() if all(hits[r]) and prompts[r] == each.prompt
    }
    others = [row for row in prompts if row not in texts]
    limits = [len(examples[row].answer) - 1 + SPARE_TOKENS for row in others]
    written = complete(model, [prompts[row] for row in others], limits, encoder.end, 2 * batch_size)
    texts.update(zip(others, map(encoder.decode, written), strict=True))
    return [Reply(row, texts[row], tuple(hits[row][:-1]), nll[row]) for row in rows]


def in_batches(examples: Mapping[Row, Example], size: int) -> list[list[Row]]:
    """Rows of similar length together, in an order that ignores the order they came in."""
    lengths = {row: len(each.prompt + each.answer) for row, each in examples.items()}
    rows = sorted(lengths, key=lambda row: (lengths[row], row.question, row.answer))
    return [rows[start : start + size] for start in range(0, len(rows), size)]
