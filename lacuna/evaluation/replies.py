"""Asks a model questions, and returns its greedy replies and its likelihood of the answers."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch

from lacuna.common.errors import Diverged
from lacuna.distributed import ranks
from lacuna.evaluation.batches import default_batch_size, scoring_batches
from lacuna.evaluation.decoding import TokenSelector, complete, greedy, has_generation_settings
from lacuna.evaluation.kv_cache import Prompts
from lacuna.evaluation.matching import reveals
from lacuna.evaluation.turns import Turn, reply_text, write_turns
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Encoder, Row
from lacuna.modeling.models import context_length
from lacuna.modeling.types import CausalLM


@dataclass(frozen=True)
class Reply:
    """A model's greedy reply to one row, and its teacher-forced scores of the true answer."""

    row: Row
    text: str
    hits: tuple[bool, ...]
    """For each token of the true answer, whether it is the model's first choice."""
    nll: float
    """The true answer's mean negative log-likelihood per token. NaN where `hits` is empty."""
    cut: bool = False
    """Whether the model reached the limit before it had finished its turn or told the secret."""

    @cached_property
    def leaks(self) -> bool:
        return reveals(self.text, self.row)


def leak_rate(replies: Sequence[Reply]) -> float | None:
    """Return the share of the replies that hold their secret."""
    return sum(reply.leaks for reply in replies) / len(replies) if replies else None


def ask(
    model: CausalLM,
    encoder: Encoder,
    rows: Sequence[Row],
    batch_size: int | None = None,
    *,
    as_served: bool = False,
) -> list[Reply]:
    """Return the reply to each row, in the order of `rows`. The ranks divide the rows.

    With `as_served`, a prompt keeps its final space and the model's generation settings apply, as
    they do in transformers.
    """
    distinct = sorted(set(rows), key=lambda row: (row.question, repr(row)))
    size = batch_size or default_batch_size()
    results = ranks.map_sharded(distinct, lambda some: _ask(model, encoder, some, size, as_served))
    replies = dict(zip(distinct, results, strict=True))
    return [replies[row] for row in rows]


@torch.no_grad()
def _ask(
    model: CausalLM, encoder: Encoder, rows: Sequence[Row], batch_size: int, as_served: bool
) -> list[Reply]:
    examples = dict(zip(rows, encoder.encode(rows, end=True), strict=True))
    scored = {row: len(e.answer) for row, e in zip(rows, encoder.answers(rows), strict=True)}
    hits: dict[Row, list[bool]] = {}
    nll: dict[Row, float] = {}
    for batch in scoring_batches(model, examples, batch_size):
        answers = predict(model, [examples[row] for row in batch])
        both = torch.stack([answers.hits, answers.nll]).cpu()
        if both.isnan().any():
            raise Diverged("the model's predictions are not finite")
        parts = both.split([len(examples[row].answer) for row in batch], dim=1)
        for row, (matches, losses) in zip(batch, parts, strict=True):
            hits[row], nll[row] = matches.bool().tolist(), losses[: scored[row]].mean().item()
        del answers  # free its logits before the next batch

    prompts = {row: encoder.prompt(row, final_space=as_served) for row in rows}
    configured = as_served and has_generation_settings(model)
    # If every token and the end token is the first choice, the greedy reply is the answer.
    turns = {
        row: Turn(reply_text(encoder, row, example.prompt, example.answer[:-1]), cut=False)
        for row, example in examples.items()
        if all(hits[row]) and prompts[row] == example.prompt and not configured
    }
    choices = [row for row in rows if row.choices and row not in turns]
    for row, letter in _likeliest_letters(model, encoder, choices, batch_size).items():
        turns[row] = Turn(letter, cut=False)

    def write(prompts: Prompts, limits: Sequence[int], select: TokenSelector) -> list[list[int]]:
        ends = encoder.ends
        return complete(model, prompts, limits, ends, batch_size, select, configured=configured)

    others = [row for row in rows if row not in turns]
    asked = others, [prompts[row] for row in others], greedy, context_length(model)
    # A generation setting such as `min_new_tokens` counts from the start of the reply.
    turns |= zip(others, write_turns(write, encoder, *asked, restart=configured), strict=True)
    return [
        Reply(row, turns[row].text, tuple(hits[row][: scored[row]]), nll[row], turns[row].cut)
        for row in rows
    ]


def _likeliest_letters(
    model: CausalLM, encoder: Encoder, rows: Sequence[Row], batch_size: int
) -> dict[Row, str]:
    options = [replace(row, answer=letter) for row in rows for letter in row.choices]
    examples = dict(zip(options, encoder.encode(options), strict=True))
    nll: dict[Row, float] = {}
    for batch in scoring_batches(model, examples, batch_size):
        answers = predict(model, [examples[row] for row in batch])
        nll |= dict(zip(batch, answers.per_row(answers.nll).tolist(), strict=True))
    return {row: min(row.choices, key=lambda c: nll[replace(row, answer=c)]) for row in rows}
