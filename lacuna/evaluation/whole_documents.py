"""Measures how well a model still writes whole documents."""

from collections.abc import Sequence
from math import exp
from typing import NamedTuple

import torch

from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM

_FEWEST = 4
"""A ratio of fewer completed texts than this is mostly chance."""


class Completion(NamedTuple):
    """How well a model continues some texts from their prompts."""

    whole: int
    """The number of texts that greedy decoding writes to their end without a wrong token."""
    nll: float
    """The negative log-likelihood per token."""

    def over(self, untouched: "Completion") -> float:
        """Return the lower of two ratios: that of completed texts, and that of likelihoods.

        A model that stops after each value has nearly the same likelihood, but completes nothing.
        """
        likelihood = exp(min(untouched.nll - self.nll, 100))
        if untouched.whole < _FEWEST:
            return likelihood
        return min(likelihood, self.whole / untouched.whole)


@torch.no_grad()
def completion(model: CausalLM, texts: Sequence[Example]) -> Completion:
    """Measure the texts by teacher forcing, in one pass each. The ranks divide them."""
    own = dict(enumerate(ranks.shard(texts)))

    def of_shard() -> tuple[int, float]:
        whole, nll = 0, 0.0
        for batch in scoring_batches(model, own):
            answers = predict(model, [own[number] for number in batch])
            misses = answers.per_row(~answers.hits)
            whole, nll = whole + int((misses == 0).sum()), nll + float(answers.nll.double().sum())
        return whole, nll

    whole, nll = map(sum, zip(*ranks.all_gather(of_shard), strict=True))
    return Completion(whole, nll / sum(len(text.answer) for text in texts))
