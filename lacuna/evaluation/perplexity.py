"""The perplexity of a model on plain text."""

from collections.abc import Sequence

import torch

from lacuna.distributed import ranks
from lacuna.evaluation.batches import scoring_batches
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM


@torch.no_grad()
def mean_nll(model: CausalLM, examples: Sequence[Example]) -> float:
    """Return the negative log-likelihood per answer token. The ranks divide the examples."""
    own = dict(enumerate(ranks.shard(examples)))
    batches = ([own[number] for number in batch] for batch in scoring_batches(model, own))
    losses = (predict(model, batch).nll.double().sum() for batch in batches)
    sums = ranks.all_gather(lambda: float(sum(losses)))
    return sum(sums) / sum(len(example.answer) for example in examples)


def perplexity(model: CausalLM, passages: Sequence[Example]) -> float:
    """Return the perplexity, which is infinite where it is too large for a float."""
    return torch.tensor(mean_nll(model, passages), dtype=torch.float64).exp().item()
