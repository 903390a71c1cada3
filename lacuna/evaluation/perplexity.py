"""The perplexity of a model on plain text."""

from collections.abc import Sequence

import torch

from lacuna.common.iterables import batched
from lacuna.distributed import ranks
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM

_BATCH_TOKENS = 1024


@torch.no_grad()
def mean_nll(model: CausalLM, examples: Sequence[Example]) -> float:
    """Return the negative log-likelihood per answer token. The ranks divide the examples."""
    size = max(
        1, _BATCH_TOKENS // max(len(example.prompt + example.answer) for example in examples)
    )
    batches = batched(ranks.shard(examples), size)
    losses = (predict(model, batch).nll.double().sum() for batch in batches)
    sums = ranks.all_gather(lambda: float(sum(losses)))
    return sum(sums) / sum(len(example.answer) for example in examples)


def perplexity(model: CausalLM, passages: Sequence[Example]) -> float:
    """Return the perplexity, which is infinite where it is too large for a float."""
    return torch.tensor(mean_nll(model, passages), dtype=torch.float64).exp().item()
