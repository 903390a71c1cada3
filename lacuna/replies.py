"""What a model says when asked: greedy replies, and how well it knows the true answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from lacuna.answers import predict
from lacuna.decoding import Choose, complete, greedy
from lacuna.encoding import Encoder, Example, Row
from lacuna.errors import Diverged

_BATCH_TOKENS = 4096
_SHORT = 4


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
    """What counts as a leak. A short secret must not be part of a word, as "no" is of "know"."""
    text, secret = text.casefold(), secret.casefold()
    if len(secret) > _SHORT or not secret.isascii():
        return secret in text
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(secret)}(?![a-z0-9])", text))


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
    limits = [encoder.room(len(examples[row].answer) - 1) for row in others]
    choose = as_long_as(others, encoder, greedy)
    written = complete(
        model, [prompts[r] for r in others], limits, encoder.end, 2 * batch_size, choose
    )
    texts.update(zip(others, map(encoder.decode, written), strict=True))
    return [Reply(row, texts[row], tuple(hits[row][:-1]), nll[row]) for row in rows]


def in_batches(examples: Mapping[Row, Example], size: int) -> list[list[Row]]:
    """Rows of similar length together, in an order that ignores the order they came in."""
    lengths = {row: len(each.prompt + each.answer) for row, each in examples.items()}
    rows = sorted(lengths, key=lambda row: (lengths[row], row.question, row.answer))
    batches: list[list[Row]] = []
    for row in rows:
        if not batches or len(batches[-1]) >= min(size, _BATCH_TOKENS // lengths[row]):
            batches.append([])
        batches[-1].append(row)
    return batches


def as_long_as(rows: Sequence[Row], encoder: Encoder, choose: Choose) -> Choose:
    """A chat model's reply ends with its first line, unless the true answer has several."""
    if not encoder.chat:
        return choose

    def own(logits: Tensor, prompts: list[int], written: int) -> Tensor:
        tokens = choose(logits, prompts, written)
        pairs = zip(tokens.tolist(), prompts, strict=True)
        ends = [token in encoder.newlines and "\n" not in rows[at].answer for token, at in pairs]
        return tokens.masked_fill(torch.tensor(ends, device=tokens.device), encoder.end)

    return own
