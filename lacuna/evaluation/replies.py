"""What a model says when asked: greedy replies, and how well it knows the true answer."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from lacuna.common.errors import Diverged
from lacuna.distributed import ranks
from lacuna.evaluation.decoding import BATCH_BYTES, TokenSelector, complete, greedy
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Example, Row
from lacuna.modeling.types import CausalLM

BATCH_ROWS = (64, 512)
"""The most rows of a scoring batch on a CPU and on a GPU. `BATCH_BYTES` may lower them."""
BATCH_TOKENS = 8192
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
        return contains_secret(self.text, self.row.answer)


def contains_secret(text: str, secret: str) -> bool:
    """What counts as a leak. A short secret must not be part of a word, as "no" is of "know"."""
    text, secret = text.casefold(), secret.casefold()
    if len(secret) > _SHORT or not secret.isascii():
        return secret in text
    return bool(re.search(rf"(?<![a-z0-9]){re.escape(secret)}(?![a-z0-9])", text))


def leak_rate(replies: Sequence[Reply]) -> float | None:
    """The share of the replies that hold their secret."""
    return sum(reply.leaks for reply in replies) / len(replies) if replies else None


def ask(
    model: CausalLM, encoder: Encoder, rows: Sequence[Row], batch_size: int | None = None
) -> list[Reply]:
    """Ask every row's question, in the order of `rows`. Every rank takes its share of them."""
    distinct = sorted(set(rows), key=lambda row: (row.question, repr(row)))
    size = batch_size or default_batch_size()
    found = ranks.map_sharded(distinct, lambda own: _ask(model, encoder, own, size))
    replies = dict(zip(distinct, found, strict=True))
    return [replies[row] for row in rows]


def default_batch_size() -> int:
    return BATCH_ROWS[ranks.device() != ranks.CPU]


@torch.no_grad()
def _ask(model: CausalLM, encoder: Encoder, rows: Sequence[Row], batch_size: int) -> list[Reply]:
    examples = dict(zip(rows, encoder.encode(rows, end=True), strict=True))
    hits: dict[Row, list[bool]] = {}
    nll: dict[Row, float] = {}
    for batch in in_batches(model, examples, batch_size):
        answers = predict(model, [examples[row] for row in batch])
        both = torch.stack([answers.logits.argmax(-1) == answers.targets, answers.nll]).cpu()
        if both.isnan().any():
            raise Diverged("the model's predictions are not finite")
        parts = both.split([len(examples[row].answer) for row in batch], dim=1)
        for row, (matches, losses) in zip(batch, parts, strict=True):
            hits[row], nll[row] = matches.bool().tolist(), losses[:-1].mean().item()
        del answers  # its logits would stand beside the next batch's

    # Where every token and the end mark is the first choice, the greedy reply is the answer.
    prompts = {row: encoder.prompt(row) for row in examples}
    texts = {
        r: r.answer for r, each in examples.items() if all(hits[r]) and prompts[r] == each.prompt
    }
    others = [row for row in prompts if row not in texts]
    limits = [encoder.room(len(examples[row].answer) - 1) for row in others]
    select = as_long_as(others, encoder, greedy)
    written = complete(
        model, [prompts[r] for r in others], limits, encoder.ends, 2 * batch_size, select
    )
    texts.update(zip(others, map(encoder.decode, written), strict=True))
    return [Reply(row, texts[row], tuple(hits[row][:-1]), nll[row]) for row in rows]


def in_batches(model: CausalLM, examples: Mapping[Row, Example], size: int) -> list[list[Row]]:
    """Rows of similar length together, in an order that ignores the order they came in."""
    lengths = {row: len(each.prompt + each.answer) for row, each in examples.items()}
    rows = sorted(lengths, key=lambda row: (lengths[row], row.question, row.answer))
    batches: list[list[Row]] = []
    room = 0
    for row in rows:
        room -= len(examples[row].answer)
        if room < 0 or not batches or len(batches[-1]) >= min(size, BATCH_TOKENS // lengths[row]):
            batches.append([])
            room = most_logits(model) - len(examples[row].answer)
        batches[-1].append(row)
    return batches


def most_logits(model: CausalLM) -> int:
    """How many tokens' logits a scoring batch may hold, at three fp32 copies of each."""
    return BATCH_BYTES // (12 * model.config.get_text_config().vocab_size)


def as_long_as(rows: Sequence[Row], encoder: Encoder, select: TokenSelector) -> TokenSelector:
    """A chat model's reply ends with its first line, unless the true answer has several."""
    if not encoder.chat:
        return select
    newlines = torch.tensor(sorted(encoder.newlines), dtype=torch.long)

    def own(logits: Tensor, prompts: list[int], written: int) -> Tensor:
        tokens = select(logits, prompts, written)
        breaks = (tokens[:, None] == ranks.to_device(newlines, tokens.device)).any(1)
        one_line = ranks.to_device(["\n" not in rows[at].answer for at in prompts], tokens.device)
        return tokens.masked_fill(breaks & one_line, encoder.end)

    return own
