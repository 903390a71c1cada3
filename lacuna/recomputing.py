"""Activation checkpointing: a block's activations are worked out again in the backward pass.

transformers has its own, but only in training mode, where dropout would be on.
"""

from functools import partial
from typing import Any

from torch.utils.checkpoint import checkpoint

from lacuna.masks import find_blocks


def recompute_blocks(model: Any) -> None:
    for prefix in find_blocks(model):
        block = model.get_submodule(prefix.rstrip("."))
        # ZeRO-3 has emptied a weight again by the time that its shape would be compared.
        block.forward = partial(
            checkpoint, block.forward, use_reentrant=False, determinism_check="none"
        )
    model.base_model.recomputes = True


def recomputes(model: Any) -> bool:
    """If so, a hook within a block must last until the backward pass has ended."""
    return getattr(model.base_model, "recomputes", False)
