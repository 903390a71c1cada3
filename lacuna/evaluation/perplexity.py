"""How well a model predicts plain text."""

from collections.abc import Sequence

import torch

from lacuna.distributed import ranks
from lacuna.modeling.answers import predict
from lacuna.modeling.encoding import Example
from lacuna.modeling.types import CausalLM

_BATCH_TOKENS = 1024


@torch.no_grad()
def mean_nll(model: CausalLM, examples: Sequence[Example]) -> float:
    """The negative log-likelihood per answer token. Every rank takes its share of `examples`."""
    size = max(1, _BATCH_TOKENS // max(len(each.prompt + each.answer) for each in examples))
    own = ranks.shard(examples)
    batches = (own[start : start + size] for start in range(0, len(own), size))
    sums = ranks.all_gather(
        lambda: float(sum(predict(model, b).nll.double().sum() for b in batches))
    )
    return sum(sums) / sum(len(each.answer) for each in examples)


def perplexity(model: CausalLM, passages: Sequence[Example]) -> float:
    """Infinite where it is too large for a float."""
    return torch.tensor(mean_nll(model, passages), dtype=torch.float64).exp().item()
