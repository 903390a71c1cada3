"""Drawing the groups' disjoint masks."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from lacuna.masks import Mask, block_matrices, find_mlps
from testbeds.recipe import GROUPS, Masks


def draw_masks(model: Any, settings: Masks, seed: int) -> dict[str, Tensor]:
    """One byte for each eligible weight, in which bit g says that group g may write it."""
    random = np.random.default_rng(seed)

    def deal(units: int) -> Tensor:
        each = int(settings.share * units)
        bits = np.zeros(units, dtype=np.uint8)
        bits[: GROUPS * each] = np.repeat(1 << np.arange(GROUPS), each)
        return torch.from_numpy(random.permutation(bits))

    weights = block_matrices(model)
    if settings.by == "neuron":
        return {
            name: bits.expand(weights[name].shape).contiguous()
            for mlp in find_mlps(model)
            for name, bits in mlp.mask(deal(mlp.width)).items()
        }
    return {name: deal(weight.numel()).view(weight.shape) for name, weight in weights.items()}


def group_mask(bits: dict[str, Tensor], group: int) -> Mask:
    return {name: (tensor & (1 << group)).bool() for name, tensor in bits.items()}
