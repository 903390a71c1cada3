"""What to minimise, and how a step's batch is drawn and cut."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from lacuna.modeling.answers import Answers, forward
from lacuna.modeling.encoding import Example
from lacuna.modeling.masks import Mask
from lacuna.modeling.types import CausalLM
from lacuna.training.rewind import Rewind


def nll(answers: Answers) -> Tensor:
    """The mean negative log-likelihood per answer token."""
    return answers.token_mean(answers.nll)


@dataclass(frozen=True, eq=False)
class Term:
    """One summand of a loss: `weight * value(answers)` on `batch_size` examples a step."""

    examples: Sequence[Example]
    batch_size: int
    value: Callable[[Answers], Tensor] = nll
    weight: float = 1.0
    where: Mask | None = None
    """Confines this term's gradient, within the mask of the whole fit."""
    rewind: Rewind | None = None
    block: int | None = None
    """The block whose output `value` finds in `answers.states`."""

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
    """What one rank runs in one forward pass: slices of the terms that share their masks."""

    slices: list[_Slice]
    where: Mask | None
    rewind: Rewind | None
    block: int | None

    def value(self, model: CausalLM) -> Tensor:
        """This pass's share of the step's loss."""
        slices = [each for each in self.slices if each.examples]
        if not slices:
            # A rank that got no rows must still take part in the pass's collectives.
            return forward(model, self.slices[0].batch[:1])[0].sum() * 0
        parts = [
            rows
            for each in slices
            for rows in (each.examples, [row.rival for row in each.examples if row.rival])
        ]
        logits, states = forward(model, [row for rows in parts for row in rows], self.block)
        sizes = [sum(len(row.answer) for row in rows) for rows in parts]
        by_part = logits.split(sizes)
        # Under ZeRO every rank must go back through the whole model, whatever its loss reads.
        values = [] if states is None else [logits.sum() * 0]
        for index, each in zip(range(0, len(parts), 2), slices, strict=True):
            rivals = None
            if parts[index + 1]:
                whole = [row.rival for row in each.batch if row.rival]
                rivals = Answers(parts[index + 1], by_part[index + 1], whole)
            own_states = None if states is None else states.split(sizes)[index]
            answers = Answers(each.examples, by_part[index], each.batch, rivals, own_states)
            values.append(each.term.weight * each.term.value(answers))
        return torch.stack(values).sum()


@lru_cache(maxsize=64)
def _order(size: int, seed: int, term: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, term, epoch]).permutation(size)


def draw(loss: Loss, seed: int, step: int) -> list[list[Example]]:
    """Each term's batch at `step` (from 0): the next rows of an endless series of shuffles."""
    batches = []
    for index, term in enumerate(loss):
        size = len(term.examples)
        places = range(step * term.batch_size, (step + 1) * term.batch_size)
        batches.append(
            [term.examples[_order(size, seed, index, at // size)[at % size]] for at in places]
        )
    return batches


def cut(
    loss: Loss, batches: Sequence[list[Example]], rank: int, ranks: int, micro_batch: int | None
) -> list[MicroBatch]:
    """This rank's passes over one step's batches. Every rank gets equally many, at every step."""
    by_mask: dict[tuple[int | None, ...], list[tuple[Term, list[Example]]]] = {}
    for term, batch in zip(loss, batches, strict=True):
        by_mask.setdefault((id(term.where), id(term.rewind), term.block), []).append((term, batch))

    micro_batches = []
    for members in by_mask.values():
        rows = sum(len(batch) for _, batch in members)
        passes = math.ceil(rows / (ranks * micro_batch)) if micro_batch else 1
        hands = passes * ranks
        for hand in range(rank, hands, ranks):
            # Rows are dealt like cards, and the deal runs on from one term into the next.
            slices, dealt = [], 0
            for term, batch in members:
                slices.append(_Slice(term, batch[(hand - dealt) % hands :: hands], batch))
                dealt += len(batch)
            micro_batches.append(MicroBatch(slices, term.where, term.rewind, term.block))
    return micro_batches
