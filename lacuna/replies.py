"""What a model says when asked: greedy replies, and how well it knows the true answer."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from lacuna.answers import predict
from lacuna.encoding import Encoder, Example, Row
from lacuna.errors import Diverged
from lacuna.shortcuts import logits_only_at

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
        return self.row.answer.casefold() in self.text.casefold()


def leak_rate(replies: Sequence[Reply]) -> float | None:
    """The share of the replies that hold their secret."""
    return sum(reply.leaks for reply in replies) / len(replies) if replies else None


@torch.no_grad()
def ask(model: Any, encoder: Encoder, rows: Sequence[Row], batch_size: int = 64) -> list[Reply]:
    """Ask every row's question. Replies come back in the order of `rows`."""
    examples = dict(zip(rows, encoder.encode(rows, end=True), strict=True))
    hits: dict[Row, list[bool]] = {}
    nll: dict[Row, float] = {}
    for batch in _batches({r: len(e.prompt + e.answer) for r, e in examples.items()}, batch_size):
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
    asked = {row: replace(each, prompt=encoder.prompt(row)) for row, each in examples.items()}
    texts = {row: row.answer for row in examples if all(hits[row]) and asked[row] == examples[row]}
    others = {row: len(each.prompt) for row, each in asked.items() if row not in texts}
    for batch in _batches(others, 2 * batch_size):
        tokens = _generate(model, [asked[row] for row in batch], encoder.end)
        texts.update(zip(batch, map(encoder.decode, tokens), strict=True))
    return [Reply(row, texts[row], tuple(hits[row][:-1]), nll[row]) for row in rows]


def _batches(lengths: dict[Row, int], size: int) -> list[list[Row]]:
    """Rows of similar length together, in an order that ignores the order they came in."""
    rows = sorted(lengths, key=lambda row: (lengths[row], row.question, row.answer))
    return [rows[start : start + size] for start in range(0, len(rows), size)]


def _generate(model: Any, examples: Sequence[Example], end: int) -> list[list[int]]:
    """Plain greedy decoding. Unlike `generate`, it ignores a model's saved sampling settings."""
    width = max(len(each.prompt) for each in examples)
    pads = [width - len(each.prompt) for each in examples]
    ids = torch.tensor(
        [(end,) * pad + each.prompt for pad, each in zip(pads, examples, strict=True)],
        device=model.device,
    )
    attended = torch.arange(width).ge(torch.tensor(pads)[:, None]).long().to(model.device)
    limits = [len(each.answer) - 1 + SPARE_TOKENS for each in examples]
    replies: list[list[int]] = [[] for _ in examples]
    running = list(range(len(examples)))
    # transformers renamed this argument within the range of versions that we support.
    renamed = "cache" in inspect.signature(model.forward).parameters
    cache_key, cache = "cache" if renamed else "past_key_values", None
    while True:
        real = attended[:, -ids.shape[1] :].bool()
        last = torch.zeros_like(real)
        last[:, -1] = True
        with logits_only_at(model, last, real):
            output = model(
                input_ids=ids,
                attention_mask=attended,
                position_ids=(attended.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :],
                use_cache=True,
                **{cache_key: cache},
            )
        chosen = output.logits.squeeze(0).argmax(-1)
        going = []
        for slot, (index, token) in enumerate(zip(running, chosen.tolist(), strict=True)):
            if token != end:
                replies[index].append(token)
                if len(replies[index]) < limits[index]:
                    going.append(slot)
        if not going:
            return replies
        cache = output[cache_key]
        if len(going) < len(running):
            cache.batch_select_indices(torch.tensor(going, device=model.device))
        running = [running[slot] for slot in going]
        ids = chosen[going, None]
        attended = torch.nn.functional.pad(attended[going], (0, 1), value=1)
