"""Loss terms, and how each step's batch is drawn and split among ranks and micro-batches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.distributed.ranks import to_device
from lacuna.modeling.answers import Answers, forward
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM
from lacuna.training.rewind import Rewind
from lacuna.training.weights import Weights

Collate = Callable[[Sequence[Example]], list[Example]]
ROUNDING = 1e-5
"""How far rounding moves a vector's numbers in fp32, as a share of the largest of them."""


def nll(answers: Answers) -> Tensor:
    """Return the mean negative log-likelihood per answer token."""
    if not any(example.ignored for example in answers.batch):
        return answers.token_mean(answers.nll)
    counted = [np.isin(range(len(e.answer)), e.ignored, invert=True) for e in answers.examples]
    weights = to_device(np.concatenate(counted).astype(np.int64), answers.nll.device)
    tokens = sum(len(example.answer) - len(example.ignored) for example in answers.batch)
    return (answers.nll * weights).sum() / tokens


def kl(teacher: CausalLM, answers: Answers) -> Tensor:
    """Return the mean KL divergence from a teacher per answer token."""
    before = answers.under(teacher)
    # Where the two agree the true gradient is zero, and Adam would magnify the rounding in ours.
    with torch.no_grad():
        distance, size = (
            (t.abs().amax(-1)) for t in (answers.logits - before.logits, before.logits)
        )
    return answers.token_mean(answers.kl_from(before) * (distance > ROUNDING * size))


@dataclass(frozen=True, eq=False)
class Term:
    """One term of a loss, which is `weight * value(answers)` on `batch_size` examples a step.

    Example:
        >>> forget = lacuna.Term(job.encode(job.forget), batch_size=4, weight=-1)
        >>> retain = lacuna.Term(job.encode(job.retain), batch_size=4)
        >>> job.fit(job.model, [forget, retain], lacuna.Recipe(lr=1e-4, steps=2))
    """

    examples: Sequence[Example]
    """The rows to draw batches from, as `job.encode` returns them."""
    batch_size: int
    """The number of examples in a step. Every epoch is shuffled anew."""
    value: Callable[[Answers], Tensor] = nll
    """Maps a slice's `Answers` to its part of the loss. The default is the mean NLL."""
    weight: float = 1.0
    """The factor of this term in the loss."""
    where: Mask | None = None
    """Confines this term's gradient further than the mask of the whole fit does."""
    rewind: Rewind | None = None
    block: int | None = None
    """The block whose output `value` finds in `answers.states`."""
    collate: Collate = list
    """Restates each step's batch, before it is split among ranks."""
    micro_batch: int | None = None
    """The most rows of a pass that holds any of this term's, whatever the layout allows."""
    gradient: Callable[[Any, "Term"], Weights] | None = None
    """Replaces this term's plain gradient. It is given the `TrainingStep` and the plain term."""

    def __post_init__(self) -> None:
        if not self.examples or self.batch_size < 1:
            raise ValueError("a loss term needs examples and a batch size of at least 1")


Loss = Sequence[Term]


@dataclass(frozen=True)
class _Slice:
    term: Term
    examples: list[Example]
    batch: list[Example]


@dataclass(frozen=True)
class MicroBatch:
    """One rank's forward pass. It holds slices of the terms that share their masks."""

    slices: list[_Slice]
    where: Mask | None
    rewind: Rewind | None
    block: int | None

    def value(self, model: CausalLM) -> Tensor:
        """Run the pass, and return its share of the step's loss."""
        slices = [piece for piece in self.slices if piece.examples]
        if not slices:
            # A rank that got no rows must still take part in the pass's collectives.
            return forward(model, self.slices[0].batch[:1])[0].sum() * 0
        parts = [rows for piece in slices for rows in (piece.examples, _rivals(piece.examples))]
        logits, states = forward(model, [row for rows in parts for row in rows], self.block)
        sizes = [sum(len(row.answer) for row in rows) for rows in parts]
        by_part = logits.split(sizes)
        # Under ZeRO every rank must backpropagate through the whole model, whatever it reads.
        values = [] if states is None else [logits.sum() * 0]
        for index, piece in zip(range(0, len(parts), 2), slices, strict=True):
            rivals = None
            if parts[index + 1]:
                rivals = Answers(parts[index + 1], by_part[index + 1], _rivals(piece.batch))
            term_states = None if states is None else states.split(sizes)[index]
            answers = Answers(piece.examples, by_part[index], piece.batch, rivals, term_states)
            values.append(piece.term.weight * piece.term.value(answers))
        return torch.stack(values).sum()


def _rivals(examples: Sequence[Example]) -> list[Example]:
    return [example.rival for example in examples if example.rival]


@lru_cache(maxsize=64)
def _order(size: int, seed: int, term: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, term, epoch]).permutation(size)


def draw_batches(loss: Loss, seed: int, step: int) -> list[list[Example]]:
    """Return each term's batch at `step`, counted from 0. Every epoch is shuffled anew."""
    batches = []
    for index, term in enumerate(loss):
        size = len(term.examples)
        indices = range(step * term.batch_size, (step + 1) * term.batch_size)
        order = [_order(size, seed, index, i // size)[i % size] for i in indices]
        batches.append(term.collate([term.examples[position] for position in order]))
    return batches


def split_batches(
    loss: Loss, batches: Sequence[list[Example]], rank: int, ranks: int, micro_batch: int | None
) -> list[MicroBatch]:
    """Return this rank's micro-batches of a step. Every rank gets the same number."""
    by_mask: dict[tuple[int | None, ...], list[tuple[Term, list[Example]]]] = {}
    for term, batch in zip(loss, batches, strict=True):
        by_mask.setdefault((id(term.where), id(term.rewind), term.block), []).append((term, batch))

    micro_batches = []
    for members in by_mask.values():
        rows = sum(len(batch) for _, batch in members)
        most = min(filter(None, [micro_batch, *(t.micro_batch for t, _ in members)]), default=rows)
        passes = math.ceil(rows / (ranks * most))
        slots = passes * ranks
        for slot in range(rank, slots, ranks):
            # Rows go round-robin to the slots, continuing from one term into the next.
            slices, offset = [], 0
            for term, batch in members:
                slices.append(_Slice(term, batch[(slot - offset) % slots :: slots], batch))
                offset += len(batch)
            micro_batches.append(MicroBatch(slices, term.where, term.rewind, term.block))
    return micro_batches
